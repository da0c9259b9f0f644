//! Mapping against a stand-in for the server, whose webhook renames fields.

use std::cell::{Cell, RefCell};

use futures::executor::block_on;
use json_patch::PatchOperation;
use restow_fields::testing::text;
use serde_json::{Value, json};

use super::*;
use crate::{
    model::{Endpoint, VersionPlan},
    testing::{entry, version_plan},
};

#[derive(Debug, PartialEq)]
struct Unreliable;

impl From<MappingError> for Unreliable {
    fn from(error: MappingError) -> Self {
        assert!(matches!(error, MappingError::UnreliableWebhook));
        Self
    }
}

/// The v1 field that each v2 field comes from, for an object with this spec in v2.
type Renames = fn(&Value) -> Vec<(&'static str, &'static str)>;

struct Server {
    plan: VersionPlan,
    learner: Learner,
    renames: Renames,
    /// The webhook fails on any change to these v2 fields. `*` fails on every call.
    refused: RefCell<Vec<&'static str>>,
    probes: Cell<usize>,
}

impl Server {
    fn new(renames: Renames) -> Self {
        let fields = |version: &str| match version {
            "v1" => json!({"colour": text(), "size": text(), "legacy": text()}),
            _ => json!({"color": text(), "width": text(), "turned": {"type": "boolean"}}),
        };
        Self {
            plan: version_plan(&["v1 stored unserved", "v2 storage"], fields),
            learner: Learner::default(),
            renames,
            refused: RefCell::default(),
            probes: Cell::new(0),
        }
    }

    /// alice owns `colour` and `legacy`, and bob owns `size`.
    fn entries() -> [Entry; 2] {
        [
            entry("alice Apply v1", &["spec.colour", "spec.legacy"]),
            entry("bob Apply v1", &["spec.size"]),
        ]
    }

    fn map(&self, spec: Value) -> Result<Mapping, Unreliable> {
        let content = json!({"apiVersion": "g/v2", "spec": spec});
        let object = ObjectPaths::new(&self.plan, "v1", &Self::entries(), &content, None);
        let ask = async |probe| Ok(self.answer(&content["spec"], probe));
        block_on(self.learner.map(&object, ask, async || Ok(None)))
    }

    fn answer(&self, spec: &Value, probe: Probe) -> Answer {
        self.probes.set(self.probes.get() + 1);
        let is_changed = |field: &str| match &probe {
            Probe::Apply { content, .. } => content["spec"]
                .get(field)
                .is_some_and(|new| *new != spec[field]),
            Probe::Patch { operations, .. } => {
                let touches = |operation: &PatchOperation| {
                    format!("/spec/{field}").starts_with(operation.path().as_str())
                };
                operations.iter().any(touches)
            }
        };
        if self
            .refused
            .borrow()
            .iter()
            .any(|field| *field == "*" || is_changed(field))
        {
            return Answer::Unconvertible;
        }
        let renames = (self.renames)(spec).into_iter();
        let sources = Vec::from_iter(
            renames
                .filter(|(new, _)| is_changed(new))
                .map(|(_, old)| old),
        );
        match probe {
            Probe::Apply { .. } => {
                let conflict = |old: &&str| {
                    let manager = if *old == "size" { "bob" } else { "alice" };
                    (format!("conflict with {manager:?}"), format!(".spec.{old}"))
                };
                Answer::Conflicts(sources.iter().map(conflict).collect())
            }
            Probe::Patch { .. } => {
                let paths = Vec::from_iter(sources.iter().map(|old| format!("spec.{old}")));
                let released =
                    entry("- - -", &Vec::from_iter(paths.iter().map(String::as_str))).fields;
                let entries = Self::entries()
                    .map(|entry| entry.with_fields(entry.fields.difference(&released)));
                Answer::Entries(entries.to_vec())
            }
        }
    }
}

fn straight(_: &Value) -> Vec<(&'static str, &'static str)> {
    vec![("color", "colour"), ("width", "size")]
}

fn swapped_if_turned(spec: &Value) -> Vec<(&'static str, &'static str)> {
    if spec["turned"] == true {
        vec![("color", "size"), ("width", "colour")]
    } else {
        straight(spec)
    }
}

fn fields_of_alice(mapping: &Mapping) -> FieldSet {
    mapping.of(&Server::entries()[0]).unwrap().fields.clone()
}

fn fields(path: &str) -> FieldSet {
    entry("- - -", &[path]).fields
}

#[test]
fn a_renamed_field_keeps_its_owner_and_one_that_feeds_nothing_is_dropped() {
    let mapping = Server::new(straight)
        .map(json!({"color": "red", "width": "5"}))
        .unwrap();

    assert_eq!(fields_of_alice(&mapping), fields("spec.color"));
    assert_eq!(
        mapping.of(&Server::entries()[1]).unwrap().fields,
        fields("spec.width")
    );
    let dropped = Server::entries().map(|entry| mapping.of(&entry).unwrap().dropped.clone());
    assert_eq!(
        Vec::from_iter(dropped.into_iter().flatten()),
        ["spec.legacy"]
    );
}

#[test]
fn an_object_like_the_last_one_costs_only_the_probe_that_tells_its_owners_apart() {
    let server = Server::new(straight);
    let probes_for = |spec| {
        let mapping = server.map(spec).unwrap();
        assert_eq!(fields_of_alice(&mapping), fields("spec.color"));
        server.probes.take()
    };

    let first = probes_for(json!({"color": "red", "width": "5"}));
    let second = probes_for(json!({"color": "red", "width": "5"}));

    assert!(first > 1 && second == 1, "{first} {second}");
}

#[test]
fn a_flag_with_a_new_value_is_not_given_the_rules_of_the_old_one() {
    let server = Server::new(swapped_if_turned);
    let map = |turned| {
        server
            .map(json!({"color": "red", "width": "5", "turned": turned}))
            .unwrap()
    };

    let owned = [false, false, false, true].map(|turned| fields_of_alice(&map(turned)));

    assert_eq!(
        owned,
        ["spec.color", "spec.color", "spec.color", "spec.width"].map(fields)
    );
}

#[test]
fn a_value_whose_probes_are_all_refused_is_unanswered_unless_the_webhook_refuses_everything() {
    let server = Server::new(straight);
    let spec = json!({"color": "red", "width": "5"});

    server.refused.replace(vec!["color"]);
    assert_eq!(
        Vec::from_iter(server.map(spec.clone()).unwrap().unanswered),
        ["spec.color"]
    );

    server.refused.replace(vec!["*"]);
    assert_eq!(server.map(spec).unwrap_err(), Unreliable);
}

#[test]
fn entries_that_come_back_erased_or_untouched_are_no_answer_to_a_patch() {
    let before = Server::entries().to_vec();
    let with_witness = [
        &before[..],
        &[entry("restow-witness Apply v2", &["metadata.name"])],
    ]
    .concat();
    let answer = |reply: &[Entry], endpoint| Answer::to_patch(&before, reply.to_vec(), endpoint);

    assert!(matches!(
        answer(&with_witness, Endpoint::Main),
        Answer::Entries(_)
    ));
    assert!(matches!(
        answer(&before, Endpoint::Main),
        Answer::Unconvertible
    ));
    assert!(matches!(
        answer(&before[..1], Endpoint::Status),
        Answer::Entries(_)
    ));
    assert!(matches!(
        answer(&before, Endpoint::Status),
        Answer::Unchanged
    ));
    assert!(matches!(
        answer(&[], Endpoint::Status),
        Answer::Unconvertible
    ));
}
