//! The check of values against a stand-in for the server.

use std::{
    cell::Cell,
    convert::Infallible,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use futures::executor::block_on;
use proptest::prelude::*;
use restow_fields::testing::{list, seeded, text};
use serde_json::json;

use super::*;
use crate::{model::VersionPlan, testing::version_plan};

type Edit = fn(&mut Value);

struct Server {
    plan: VersionPlan,
    rules: ValueRules,
    /// What the webhook does to spec, on the way to v2 and on the way back.
    conversions: [Edit; 2],
    dry_runs: Cell<usize>,
}

impl Server {
    fn new(up: Edit, down: Edit) -> Self {
        let flag = json!({"type": "boolean"});
        let fields = json!({
        "a": text(), "b": text(), "c": text(), "list": list(text()), "on": flag, "off": flag,
        });
        let mut old = fields.clone();
        old["mode"] = json!({"type": "string", "default": "auto"});
        let of_version = |version: &str| {
            if version == "v1" {
                old.clone()
            } else {
                fields.clone()
            }
        };
        Self {
            plan: version_plan(&["v1 stored", "v2 storage"], of_version),
            rules: ValueRules::default(),
            conversions: [up, down],
            dry_runs: Cell::new(0),
        }
    }

    fn check(&self, spec: Value) -> ValueCheck {
        let [up, down] = self.conversions;
        let content = json!({"spec": spec});
        let mut converted = content.clone();
        up(&mut converted["spec"]);
        let dry_run = async |change: Option<PatchOperation>, _| {
            self.dry_runs.set(self.dry_runs.get() + 1);
            let mut object = content.clone();
            json_patch::patch(&mut object, &Vec::from_iter(change)).unwrap();
            up(&mut object["spec"]);
            down(&mut object["spec"]);
            Ok::<_, Infallible>(Ok(object))
        };
        let versions = &self.plan.resource.versions;
        let conversion = Conversion {
            from: &versions[0],
            to: &versions[1],
            content: &content,
            converted: Some(&converted),
            owned: &FieldSet::default(),
            trip: Trip::ToStorage,
        };
        let Ok(check) = block_on(conversion.check(&self.rules, dry_run));
        check
    }

    fn lost(&self, spec: Value) -> Vec<String> {
        shown(self.check(spec).lost)
    }
}

fn shown(paths: Paths) -> Vec<String> {
    paths.into_iter().map(ValuePath::into_shown).collect()
}

fn take(spec: &mut Value, name: &str) -> Option<Value> {
    spec.as_object_mut().unwrap().remove(name)
}

fn rename(spec: &mut Value, from: &str, to: &str) {
    if let Some(value) = take(spec, from) {
        spec[to] = value;
    }
}

fn nothing(_: &mut Value) {}

#[test]
fn a_renamed_value_costs_one_rehearsal_for_the_kind() {
    let server = Server::new(|spec| rename(spec, "a", "b"), |spec| rename(spec, "b", "a"));

    for spec in [
        json!({"a": "1"}),
        json!({"a": "2", "c": "2"}),
        json!({"on": true}),
    ] {
        assert!(server.lost(spec).is_empty());
    }

    assert_eq!(server.dry_runs.get(), 1);
}

#[test]
fn a_path_that_is_used_for_another_value_does_not_vouch_for_an_equal_one() {
    let server = Server::new(|spec| rename(spec, "a", "b"), |spec| rename(spec, "b", "a"));
    assert!(server.lost(json!({"a": "x"})).is_empty());

    assert_eq!(server.lost(json!({"a": "x", "b": "x"})), ["spec.b"]);
}

#[test]
fn of_two_equal_values_that_go_to_one_path_one_is_lost() {
    let up: Edit = |spec| {
        ["a", "b"]
            .into_iter()
            .for_each(|name| rename(spec, name, "c"))
    };
    let server = Server::new(up, nothing);
    assert!(
        server.lost(json!({"a": "first"})).is_empty()
            && server.lost(json!({"b": "second"})).is_empty()
    );

    assert_eq!(server.lost(json!({"a": "same", "b": "same"})), ["spec.a"]);
}

#[test]
fn a_flag_that_moves_one_way_is_kept_only_if_a_change_of_it_arrives() {
    let negated = Server::new(
        |spec| spec["off"] = json!(take(spec, "on") != Some(json!(true))),
        nothing,
    );
    let invented = Server::new(|spec| *spec = json!({"off": true}), nothing);

    assert!(negated.lost(json!({"on": true})).is_empty());
    assert_eq!(invented.lost(json!({"on": true})), ["spec.on"]);
}

#[test]
fn a_default_that_goes_is_learned_and_says_nothing_of_other_values() {
    let server = Server::new(|spec| drop(take(spec, "mode")), nothing);

    for _ in 0..2 {
        assert_eq!(
            shown(server.check(json!({"mode": "auto", "a": "x"})).defaults),
            ["spec.mode"]
        );
    }

    assert_eq!(server.dry_runs.get(), 1);
    assert_eq!(
        server.lost(json!({"mode": "manual", "a": "x"})),
        ["spec.mode"]
    );
}

#[test]
fn a_field_that_the_webhook_stamps_is_no_change_and_hides_none() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let server = Server::new(
        |spec| *spec = json!({"a": CALLS.fetch_add(1, Relaxed), "b": "other"}),
        nothing,
    );

    let check = server.check(json!({"a": "stamp", "b": "mine", "c": "gone"}));

    assert_eq!(
        [shown(check.changed), shown(check.lost)],
        [["spec.b"], ["spec.c"]]
    );
}

/// Moves `a` to `b` and `list` to `items`. Unless `on` is set, it drops `a` and all items but one.
fn lossy_unless_on(spec: &mut Value) {
    if spec["on"] != true {
        take(spec, "a");
        spec["list"].as_array_mut().unwrap().truncate(1);
    }
    rename(spec, "a", "b");
    rename(spec, "list", "items");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_order_of_objects_teaches_a_rule_that_hides_a_loss(
        objects in prop::collection::vec(("[xy]", "[xy]", any::<bool>(), prop::collection::vec("[xy]", 1..4)), 1..10)
    ) {
        let server = Server::new(lossy_unless_on, |spec| {
            rename(spec, "b", "a");
            rename(spec, "items", "list");
        });
        for (a, c, on, list) in objects {
            let lost = server.lost(json!({"a": a, "c": c, "on": on, "list": list}));

            let expected = [("spec.a", !on), ("spec.list[]", !on && list.len() > 1)];
            let expected = expected.into_iter().filter(|(_, is_lost)| *is_lost);
            prop_assert_eq!(lost, Vec::from_iter(expected.map(|(path, _)| path)));
        }
    }
}
