//! Builders for unit tests.

use restow_fields::{Step, testing::object};
use serde_json::{Value, json};

use crate::{
    findings::{Finding, Wording},
    model::{Crd, Entry, Options, VersionPlan},
};

/// An entry from `"manager Operation version"` and dotted paths.
pub fn entry(identity: &str, paths: &[&str]) -> Entry {
    let [manager, operation, version] = identity.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{identity}")
    };
    let fields = paths
        .iter()
        .map(|path| path.split('.').map(Step::field).collect::<Vec<_>>())
        .collect();
    Entry {
        operation: operation.into(),
        ..Entry::applied(manager, format!("g/{version}"), fields)
    }
}

/// Each version is a name and any of `storage`, `stored`, `unserved`, `deprecated` and `retire`.
pub fn crd(versions: &[&str], spec_properties: impl Fn(&str) -> Value) -> Crd {
    let name = |version: &&str| version.split(' ').next().unwrap().to_owned();
    let named = |word: &'static str| {
        versions
            .iter()
            .filter(move |version| version.contains(word))
            .map(name)
    };
    let defined = versions.iter().map(|version| {
        json!({
            "name": name(version),
            "served": !version.contains("unserved"),
            "storage": version.contains("storage"),
            "deprecated": version.contains("deprecated"),
            "schema": {
                "openAPIV3Schema": object(json!({"spec": object(spec_properties(&name(version)))})),
            },
        })
    });
    let crd = json!({
        "metadata": {"name": "things.g"},
        "spec": {
            "group": "g",
            "names": {"kind": "Thing", "plural": "things"},
            "scope": "Namespaced",
            "versions": Vec::from_iter(defined),
        },
        "status": {"storedVersions": Vec::from_iter(named("stor"))},
    });
    serde_json::from_value(crd).unwrap()
}

/// Takes versions as [`crd`] does.
pub fn version_plan(versions: &[&str], spec_properties: impl Fn(&str) -> Value) -> VersionPlan {
    let retired = versions.iter().filter(|version| version.contains("retire"));
    let retire = retired
        .map(|version| version.split(' ').next().unwrap().to_owned())
        .collect();
    crd(versions, spec_properties).version_plan(Options {
        retire,
        ..Options::default()
    })
}

pub const OPERATOR: Wording = Wording::of_operator("things.g");

pub fn paths_of(finding: &Finding) -> Vec<String> {
    finding.explain(&OPERATOR).paths
}

/// A Conversion for `things.g.io`, whose first move is in line 8.
pub fn conversion(from: &str, to: &str, moves: &[&str]) -> String {
    let moves = String::from_iter(moves.iter().map(|each| format!("    - {{{each}}}\n")));
    format!(
        "apiVersion: restow.dev/v1alpha1\nkind: Conversion\nmetadata: {{name: things.g.io}}\nspec:\n  \
         from: {from}\n  to: {to}\n  moves:\n{moves}---\n"
    )
}
