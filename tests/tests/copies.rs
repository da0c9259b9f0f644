//! Helm reads nothing outside a chart, so the chart holds copies. `UPDATE_COPIES=1` writes them
//! anew.

use std::{env, fs};

use restow_tests::repository;

const COPIES: [(&str, &str); 8] = [
    ("crds/yaml/migrationpolicies.yaml", "crds"),
    ("crds/yaml/storagemigrations.yaml", "crds"),
    ("dashboards/alerts.yaml", "files"),
    ("dashboards/restow.json", "files"),
    ("manifests/components/guard/guard.yaml", "files"),
    (
        "manifests/components/low-priority/low-priority.yaml",
        "files",
    ),
    ("manifests/components/references/references.yaml", "files"),
    ("manifests/rbac.yaml", "files"),
];

#[test]
fn the_charts_copies_match_their_originals() {
    for (original, folder) in COPIES {
        let original = repository().join(original);
        let copy = repository()
            .join("manifests/chart")
            .join(folder)
            .join(original.file_name().unwrap());
        if env::var_os("UPDATE_COPIES").is_some() {
            fs::copy(&original, &copy).unwrap();
        }
        let hint = "is out of date. Run `UPDATE_COPIES=1 cargo test --workspace --test copies`";
        assert!(
            fs::read(&original).unwrap() == fs::read(&copy).unwrap(),
            "{} {hint}",
            copy.display()
        );
    }
}

#[test]
fn the_installs_name_this_version() {
    for file in ["chart/Chart.yaml", "hook/Chart.yaml", "kustomization.yaml"] {
        let text = fs::read_to_string(repository().join("manifests").join(file)).unwrap();
        let named = text.lines().find_map(|line| {
            line.split_once("appVersion: ")
                .or(line.split_once("newTag: "))
        });
        assert_eq!(named.unwrap().1, env!("CARGO_PKG_VERSION"), "{file}");
    }
}
