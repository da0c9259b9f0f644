//! Finds etcd, kube-apiserver and kubectl, or fetches them into a cache under `target`.

use std::{
    env, fs,
    io::{Write, stderr},
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use sha2::{Digest, Sha512};

const DEFAULT_VERSION: &str = "1.34";
const PROGRAMS: [&str; 3] = ["etcd", "kube-apiserver", "kubectl"];
const RELEASE: &str =
    "https://github.com/kubernetes-sigs/controller-tools/releases/download/envtest-v1.34.1";

/// The folder that holds the three programs.
pub fn servers() -> Result<PathBuf> {
    static FOUND: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    FOUND
        .get_or_init(|| find().map_err(|error| format!("{error:#}")))
        .clone()
        .map_err(anyhow::Error::msg)
}

fn find() -> Result<PathBuf> {
    if let Some(folder) = env::var_os("KUBEBUILDER_ASSETS")
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from)
    {
        if let Some(missing) = PROGRAMS
            .iter()
            .find(|program| !folder.join(program).is_file())
        {
            bail!(
                "KUBEBUILDER_ASSETS is {}, which has no {missing}",
                folder.display()
            );
        }
        return Ok(std::path::absolute(folder)?);
    }
    let version = env::var("RESTOW_KUBERNETES").unwrap_or(DEFAULT_VERSION.to_owned());
    ensure!(
        version.split('.').all(|part| part.parse::<u8>().is_ok()),
        "RESTOW_KUBERNETES must be like 1.29"
    );
    servers_of(&version)
}

/// The same for one version of Kubernetes, whatever the environment says.
pub fn servers_of(version: &str) -> Result<PathBuf> {
    let cache = crate::repository().join("target/servers");
    fs::create_dir_all(&cache)?;
    let lock = fs::File::create(cache.join("lock"))?;
    lock.lock()?;
    let (prefix, done) = (cache.join(version), cache.join(format!("{version}.done")));
    if !(done.exists() && prefix.exists()) {
        // Past the test runner's capture, since this can take a minute.
        writeln!(
            stderr(),
            "Fetching etcd and Kubernetes {version} into target/servers"
        )?;
        let _ = fs::remove_dir_all(&prefix);
        if let Err(conda) = install_with_conda(version, &prefix) {
            let _ = fs::remove_dir_all(&prefix);
            download(version, &prefix.join("bin")).with_context(|| {
                format!(
                    "cannot get the servers. Set KUBEBUILDER_ASSETS to a folder with \
                     {PROGRAMS:?}. {conda:#}, and"
                )
            })?;
        }
        fs::write(done, "")?;
    }
    Ok(prefix.join("bin"))
}

fn install_with_conda(version: &str, prefix: &Path) -> Result<()> {
    let packages = [
        format!("kubernetes-server={version}"),
        format!("kubernetes-client={version}"),
        "etcd".to_owned(),
    ];
    for client in ["micromamba", "mamba", "conda"] {
        let mut create = Command::new(client);
        create.args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ]);
        if let Ok(output) = create.arg(prefix).args(&packages).output() {
            ensure!(
                output.status.success(),
                "{client} failed: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            );
            return Ok(());
        }
    }
    bail!("There is no conda client")
}

fn download(version: &str, folder: &Path) -> Result<()> {
    ensure!(
        version == DEFAULT_VERSION,
        "only Kubernetes {DEFAULT_VERSION} can be fetched without one"
    );
    let (platform, sha512) = match (env::consts::OS, env::consts::ARCH) {
        ("linux", "x86_64") => (
            "linux-amd64",
            "c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd",
        ),
        ("linux", "aarch64") => (
            "linux-arm64",
            "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903",
        ),
        ("macos", "x86_64") => (
            "darwin-amd64",
            "d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0",
        ),
        ("macos", "aarch64") => (
            "darwin-arm64",
            "43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffcaf759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809",
        ),
        (os, arch) => bail!("there is no archive for {os} on {arch}"),
    };
    unpack(
        &format!("{RELEASE}/envtest-v1.34.1-{platform}.tar.gz"),
        sha512,
        folder,
    )
}

/// Nothing is unpacked unless the checksum is right.
fn unpack(url: &str, sha512: &str, folder: &Path) -> Result<()> {
    super::identity::install_tls_provider();
    let response = ureq::get(url)
        .call()
        .with_context(|| format!("cannot download {url}"))?;
    let archive = response.into_body().into_with_config().read_to_vec()?;
    ensure!(
        format!("{:x}", Sha512::digest(&archive)) == sha512,
        "{url} has the wrong checksum"
    );
    fs::create_dir_all(folder)?;
    for entry in tar::Archive::new(GzDecoder::new(&archive[..])).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if let Some(program) = PROGRAMS.iter().find(|program| path.ends_with(program)) {
            entry.unpack(folder.join(program))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use axum::{Router, routing::get};
    use flate2::{Compression, write::GzEncoder};

    use super::*;
    use crate::RUNTIME;

    #[test]
    fn an_archive_is_unpacked_only_if_its_checksum_is_right() {
        let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        let mut header = tar::Header::new_gnu();
        header.set_size(2);
        header.set_mode(0o755);
        builder
            .append_data(&mut header, "controller-tools/envtest/etcd", &b"#!"[..])
            .unwrap();
        let archive = builder.into_inner().unwrap().finish().unwrap();
        let sha512 = format!("{:x}", Sha512::digest(&archive));
        let listener = RUNTIME
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        RUNTIME.spawn(
            axum::serve(
                listener,
                Router::new().route("/", get(async move || archive)),
            )
            .into_future(),
        );
        let folder = tempfile::tempdir().unwrap();

        assert!(
            unpack(&url, "0", folder.path())
                .unwrap_err()
                .to_string()
                .contains("wrong checksum")
        );
        assert!(!folder.path().join("etcd").exists());
        unpack(&url, &sha512, folder.path()).unwrap();
        assert_ne!(
            folder
                .path()
                .join("etcd")
                .metadata()
                .unwrap()
                .permissions()
                .mode()
                & 0o100,
            0
        );
    }
}
