//! Builders for unit tests.

use proptest::test_runner::{Config, RngSeed};
use restow_crds::{ManagerEntries, State};
use serde_json::{Value, json};

use crate::{
    fields::{FieldSet, Schema, Step},
    migration::{Job, PinnedCrd, Snapshot},
    plan::{
        Crd, Entry, Event, Finding, ListKind, Mode, ObjectName, Options, Outcome, SweepState,
        VersionPlan, Wording,
    },
    sweep::SweepSettings,
};

pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn set(fields_v1: Value) -> FieldSet {
    serde_json::from_value(fields_v1).unwrap()
}

pub fn text() -> Value {
    json!({"type": "string"})
}

pub fn anything() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

pub fn list(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

pub fn keyed(keys: &[&str], properties: Value) -> Value {
    json!({
        "type": "array",
        "items": object(properties),
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": keys,
    })
}

/// The schema of a resource whose spec has these properties.
pub fn spec(properties: Value) -> Schema {
    Schema::root(serde_json::from_value(object(json!({"spec": object(properties)}))).unwrap())
}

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

/// After a sweep without writes of the one object `a`, which has an entry in this version.
pub fn snapshot_after(crd: Crd, entry_version: &str, findings: Vec<Finding>) -> Snapshot {
    let sweep = SweepSettings {
        mode: Mode::Observe,
        concurrency: 1,
        backup: None,
    };
    let job = Job {
        crd: crd.name.clone(),
        options: Options::default(),
        sweep,
    };
    let pinned = PinnedCrd::new(crd, std::time::UNIX_EPOCH, &job);
    let name = ObjectName::parse("a");
    let entry = ManagerEntries {
        manager: "alice".to_owned(),
        version: entry_version.to_owned(),
        entries: 1,
        last_change: None,
    };
    let mut state = SweepState::new(
        pinned.fingerprint.clone(),
        Mode::Observe,
        pinned.plan.coverage(),
    );
    state.record(Event::ListStarted(ListKind::First));
    state.record(Event::PageListed {
        names: vec![name.clone()],
        next: None,
        remaining: 0,
    });
    state.record(Event::ListedObjectFinished {
        name,
        outcome: Outcome::NotRewritten(findings),
        entries: Some(vec![entry]),
    });
    let reached = if state.is_clear() {
        State::Due
    } else {
        State::Blocked
    };
    Snapshot::of(&pinned, &state, reached)
}
