use std::rc::Rc;

use restow_fields::testing::{list, object, text};

use super::*;
use crate::{
    model::Options,
    testing::{crd, entry},
};

fn fields(version: &str) -> Value {
    let flag = json!({"type": "boolean"});
    let (number, map) = (
        json!({"type": "integer"}),
        json!({"type": "object", "additionalProperties": text()}),
    );
    let rules = |name: &str| list(object(json!({"name": text(), name: text()})));
    match version {
        "v1" => json!({
            "size": text(), "colour": text(), "timeout": text(), "rules": rules("operation"),
            "local": flag, "remote": flag, "edge": text(), "grace": text(), "port": number,
            "tags": map, "args": list(text()),
        }),
        _ => json!({
            "size": text(), "color": text(), "seconds": {"type": "integer"}, "rules": rules("verb"),
            "source": flag, "dest": flag, "border": text(), "graceSeconds": number,
            "listen": number, "marks": map, "command": text(),
        }),
    }
}

fn plan(has_webhook: bool, allow_loss: &[&str]) -> VersionPlan {
    let mut crd = crd(&["v1", "v2 storage"], fields);
    Rc::get_mut(&mut crd.resource).unwrap().webhook = has_webhook.then(String::new);
    crd.version_plan(Options {
        allow_loss: allow_loss.iter().map(|path| path.to_string()).collect(),
        ..Options::default()
    })
}

struct Live {
    specs: [Value; 2],
    owned: &'static [&'static str],
    of_others: &'static [&'static str],
    relation: Relation,
}

fn converted(plan: &VersionPlan, spec: Value, live: Option<Live>) -> Result<Value, Vec<String>> {
    let converter = ManifestConverter {
        plan,
        from: "v1",
        known: &Destinations::default(),
    };
    let manifest = json!({"apiVersion": "g/v1", "kind": "Thing", "metadata": {}, "spec": spec});
    let result = match live {
        None => converter.convert(&manifest, None),
        Some(live) => {
            let [old, new] = live.specs.map(|spec| json!({"spec": spec}));
            let live = LiveObject {
                old: Some(&old).filter(|old| !old["spec"].is_null()),
                new: &new,
                owned: &entry("helm Apply v2", live.owned).fields,
                owned_by_anyone: &entry("all Apply v2", &[live.owned, live.of_others].concat())
                    .fields,
                relation: live.relation,
            };
            converter.convert(&manifest, Some(&live))
        }
    };
    let mut manifest = result.map_err(|paths| paths.listed().to_vec())?;
    assert_eq!(manifest["apiVersion"], "g/v2");
    Ok(manifest["spec"].take())
}

fn live(old: Value, new: Value, owned: &'static [&'static str]) -> Option<Live> {
    Some(Live {
        specs: [old, new],
        owned,
        of_others: &[],
        relation: Relation::LastApplied,
    })
}

fn unsure(path: &str) -> Result<Value, Vec<String>> {
    Err(vec![path.to_owned()])
}

#[test]
fn without_a_webhook_a_field_that_has_no_place_goes_only_if_its_loss_is_accepted() {
    let spec = || json!({"size": "L", "colour": "red"});

    assert_eq!(
        converted(&plan(false, &[]), spec(), None),
        unsure("spec.colour")
    );
    assert_eq!(
        converted(&plan(false, &["spec.colour"]), spec(), None),
        Ok(json!({"size": "L"}))
    );
}

#[test]
fn a_copied_field_keeps_the_manifests_value_and_gains_nobody_elses() {
    let now = live(
        json!({"colour": "blue", "size": "S", "rules": [{"name": "a", "operation": "get"}]}),
        json!({"color": "blue", "size": "S", "rules": [{"name": "a", "verb": "get"}]}),
        &[],
    );
    let spec = json!({"colour": "red", "rules": [{"operation": "put"}, {"operation": "list"}]});

    assert_eq!(
        converted(&plan(true, &[]), spec, now),
        Ok(json!({"color": "red", "rules": [{"verb": "put"}, {"verb": "list"}]}))
    );
}

#[test]
fn of_two_equal_flags_the_clients_own_is_taken_and_without_an_owner_neither() {
    let with_owned = |owned| {
        let (old, new) = (
            json!({"local": true, "remote": true}),
            json!({"source": true, "dest": true}),
        );
        converted(
            &plan(true, &[]),
            json!({"local": true}),
            live(old, new, owned),
        )
    };

    assert_eq!(with_owned(&["spec.dest"]), Ok(json!({"dest": true})));
    assert_eq!(with_owned(&[]), unsure("spec.local"));
}

#[test]
fn a_reshaped_value_comes_from_the_live_object_only_while_that_still_has_it() {
    let with_timeout = |timeout| {
        let now = live(
            json!({"timeout": "1m", "size": "S", "colour": "red"}),
            json!({"seconds": 60, "size": "S", "color": "red"}),
            &["spec.seconds", "spec.size"],
        );
        converted(&plan(true, &[]), json!({"timeout": timeout}), now)
    };

    assert_eq!(with_timeout("1m"), Ok(json!({"seconds": 60})));
    assert_eq!(with_timeout("2m"), unsure("spec.timeout"));
}

#[test]
fn where_the_old_version_cannot_be_read_only_the_current_manifest_is_reshaped() {
    let convert = |relation| {
        let now = Live {
            specs: [Value::Null, json!({"seconds": 60, "color": "red"})],
            owned: &["spec.seconds", "spec.color"],
            of_others: &[],
            relation,
        };
        converted(
            &plan(true, &[]),
            json!({"timeout": "1m", "colour": "red"}),
            Some(now),
        )
    };

    assert_eq!(
        convert(Relation::LastApplied),
        Ok(json!({"seconds": 60, "color": "red"}))
    );
    assert!(convert(Relation::Earlier).is_err());
}

#[test]
fn with_no_object_to_go_by_only_fields_that_agree_are_converted() {
    let plan = plan(true, &[]);

    assert_eq!(
        converted(&plan, json!({"size": "L"}), None),
        Ok(json!({"size": "L"}))
    );
    assert_eq!(
        converted(&plan, json!({"colour": "red"}), None),
        unsure("spec.colour")
    );
}

#[test]
fn a_reshaped_value_hides_no_other_that_is_equal_to_something_by_chance() {
    let old = json!({"timeout": "1m", "grace": "2m", "colour": "red", "edge": "red"});
    let new = json!({"seconds": 60, "graceSeconds": 120, "color": "red", "border": "red"});
    let with_port = |mut spec: Value, name| {
        spec[name] = json!(120);
        spec
    };
    let now = Live {
        specs: [
            with_port(old.clone(), "port"),
            with_port(new.clone(), "listen"),
        ],
        owned: &[
            "spec.seconds",
            "spec.graceSeconds",
            "spec.color",
            "spec.border",
        ],
        of_others: &["spec.listen"],
        relation: Relation::LastApplied,
    };

    assert_eq!(converted(&plan(true, &[]), old, Some(now)), Ok(new));
}

#[test]
fn a_reshaped_value_that_someone_else_has_taken_over_is_not_left_out() {
    let old = json!({"timeout": "1m", "grace": "2m"});
    for view in [old.clone(), Value::Null] {
        let now = Live {
            specs: [view, json!({"seconds": 60, "graceSeconds": 120})],
            owned: &["spec.seconds"],
            of_others: &["spec.graceSeconds"],
            relation: Relation::LastApplied,
        };

        assert!(converted(&plan(true, &[]), old.clone(), Some(now)).is_err());
    }
}

#[test]
fn an_earlier_manifest_gets_no_value_that_the_live_object_only_suggests() {
    for (manifest, old, new) in [
        (
            json!({"args": ["aa", "bb"]}),
            json!({"args": ["bb", "aa"]}),
            json!({"command": "bb aa"}),
        ),
        (
            json!({"colour": "nginx:1.2"}),
            json!({"colour": "nginx"}),
            json!({"color": "nginx"}),
        ),
        (json!({"port": 5}), json!({"port": 0}), json!({"listen": 0})),
        (
            json!({"colour": "red"}),
            Value::Null,
            json!({"color": "blue", "border": "red"}),
        ),
        (
            json!({"timeout": "1m", "colour": "red"}),
            json!({"timeout": "1m", "colour": "red", "edge": "red"}),
            json!({"seconds": 60, "color": "red", "border": "red"}),
        ),
    ] {
        let now = Live {
            specs: [old, new],
            owned: &[
                "spec.command",
                "spec.color",
                "spec.border",
                "spec.listen",
                "spec.seconds",
            ],
            of_others: &[],
            relation: Relation::Earlier,
        };

        let result = converted(&plan(true, &[]), manifest, Some(now));

        assert!(result.is_err(), "{result:?}");
    }
}

#[test]
fn a_key_that_no_object_has_goes_where_the_others_of_its_map_go() {
    let now = live(
        json!({"tags": {"bb": "yy"}}),
        json!({"marks": {"bb": "yy"}}),
        &[],
    );

    let result = converted(&plan(true, &[]), json!({"tags": {"aa": "xx"}}), now);

    assert_eq!(result, Ok(json!({"marks": {"aa": "xx"}})));
}

#[test]
fn another_object_with_the_same_reshaped_value_shows_what_becomes_of_it() {
    let other = Live {
        specs: [
            json!({"timeout": "1m", "size": "S"}),
            json!({"seconds": 60, "size": "S"}),
        ],
        owned: &["spec.seconds", "spec.size"],
        of_others: &[],
        relation: Relation::Unrelated,
    };

    let result = converted(&plan(true, &[]), json!({"timeout": "1m"}), Some(other));

    assert_eq!(result, Ok(json!({"seconds": 60})));
}
