# Needs the variables REGISTRY, REGISTRY_USER and IMAGE, and the secret REGISTRY_TOKEN.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  test:
    uses: ./.github/workflows/ci.yaml
  packages:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup default 1.95
      - run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: .ci/packages
  binaries:
    strategy:
      matrix:
        include:
          # Static, so that the binary does not need a C library as new as the runner's.
          - {runner: ubuntu-24.04, platform: linux-amd64, target: x86_64-unknown-linux-musl}
          - {runner: ubuntu-24.04-arm, platform: linux-arm64, target: aarch64-unknown-linux-musl}
          - {runner: macos-15, platform: darwin-arm64, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - run: rustup target add ${{ matrix.target }}
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update && sudo apt-get install --yes musl-tools
          echo "CC_$(tr - _ <<< '${{ matrix.target }}')=musl-gcc" >> "$GITHUB_ENV"
      - run: cargo build --release --locked --package restow --target ${{ matrix.target }}
      - run: tar -czf restow-${{ matrix.platform }}.tar.gz LICENSE -C target/${{ matrix.target }}/release restow
      - uses: actions/upload-artifact@v4
        with:
          name: restow-${{ matrix.platform }}
          path: restow-*.tar.gz
  publish:
    needs: [test, packages, binaries]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      IMAGE: ${{ vars.IMAGE }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ vars.REGISTRY_USER }}
          password: ${{ secrets.REGISTRY_TOKEN }}
      - run: docker buildx build --platform linux/amd64,linux/arm64 --tag "$IMAGE:${GITHUB_REF_NAME#v}" --push .
      - uses: actions/download-artifact@v4
        with: {pattern: restow-*, path: dist, merge-multiple: true}
      - run: |
          sed -i "s|repository: restow|repository: $IMAGE|" manifests/*/values.yaml
          helm package manifests/chart manifests/hook --destination dist
          (cd dist && sha256sum -- * > ../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/* SHA256SUMS
