//! `restow migrate --resource`, and what its scenarios share.

mod encryption;
mod kinds;
mod mutators;
mod removed_versions;
mod rotation;

use crate::prelude::*;

#[track_caller]
fn migrate_resources(restow: &Restow, flags: &str) -> Outcome {
    let defaults = ["--settle 0s", "--qps 0", "--patience 3s", "-o json"];
    restow.run(&format!("migrate {}", with_defaults(flags, &defaults)))
}

/// What the report says of one resource.
#[track_caller]
fn report_of(outcome: &Outcome, name: &str) -> Value {
    let all = outcome.json()["crds"].take();
    let found = all
        .as_array()
        .unwrap()
        .iter()
        .find(|report| report["name"] == name);
    found
        .unwrap_or_else(|| panic!("no {name} in {all}"))
        .clone()
}

fn secret(name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": "default", "annotations": {"copy": "hunter2"}},
        "stringData": {"password": "hunter2"},
    })
}
