//! A release's new validation rules, which an upgrade asks the server about.

use rustix::process::Signal;

use super::{Project, upgrading};
use crate::prelude::*;

fn ruled(schema: Value, rule: &str) -> Value {
    with(
        schema,
        json!({"x-kubernetes-validations": [{"rule": rule}]}),
    )
}

/// `spec.part` has these schemas in v1 and v2. Each object is named, and has this value there.
fn project([old, new]: [Value; 2], objects: &[(&str, Value)]) -> Project {
    let project = Project::at(
        Definition::between(json!({"part": old}), json!({"part": new})),
        &["v1"],
    );
    for (name, part) in objects {
        (project
            .widgets
            .post("alice v1", name, json!({"spec": {"part": part}})))
        .ok();
    }
    project
}

fn has_scratch_crd(widgets: &Kind) -> bool {
    let path = widgets.crd_path().replace("/widgets.", "/drafts.") + ".scratch.restow.dev";
    widgets.plane.api.get(&path).code != 404
}

fn is_draft(request: &Request) -> bool {
    request.uri.contains(".scratch.restow.dev/s")
}

#[test]
fn the_server_and_the_own_rules_refuse_the_same_awkward_objects() {
    let bounds = |max: Value| {
        let rule = "!has(self.min) || !has(self.max) || self.min <= self.max";
        ruled(object(json!({"min": integer(), "max": max})), rule)
    };
    let needing = |field: Value| with(object(json!({"a": field})), json!({"required": ["a"]}));
    let items = with(
        list(object(json!({"a": with(text(), json!({"maxLength": 9}))}))),
        json!({"maxItems": 9}),
    );
    let names = object(json!({"max_size": integer(), "namespace": text(), "a-b": text()}));
    let rule = "self.max_size > 0 && self.__namespace__ == 'a' && has(self.a__dash__b)";
    let either = json!({"anyOf": [{"format": "cidr"}, {"format": "uuid"}]});
    // The old schema, the new one, a value that it takes, and one that it refuses.
    let cases = [
        (
            bounds(integer()),
            bounds(with(integer(), json!({"default": 5}))),
            json!({"min": 1}),
            json!({"min": 10}),
        ),
        (
            needing(with(text(), json!({"nullable": true}))),
            needing(text()),
            json!({"a": "x"}),
            json!({"a": null}),
        ),
        (
            text(),
            with(text(), either),
            json!("10.0.0.0/8"),
            json!("nonsense"),
        ),
        (
            names.clone(),
            ruled(names, rule),
            json!({"max_size": 1, "namespace": "a", "a-b": "x"}),
            json!({"max_size": 0, "namespace": "a", "a-b": "x"}),
        ),
        (
            items.clone(),
            ruled(items, "self.exists(x, x.a == 'y')"),
            json!([{}, {"a": "y"}]),
            json!([{}, {"a": "n"}]),
        ),
        (
            integer(),
            ruled(integer(), "self == oldSelf && self < 5"),
            json!(1),
            json!(9),
        ),
    ];
    let fields = |schema: fn(&(Value, Value, Value, Value)) -> &Value| {
        let all = cases.iter().enumerate();
        object(
            all.map(|(number, case)| (format!("f{number}"), schema(case).clone()))
                .collect(),
        )
    };
    let project = project([fields(|case| &case.0), fields(|case| &case.1)], &[]);
    for (number, (_, _, good, bad)) in cases.iter().enumerate() {
        for (name, value) in [("good", good), ("bad", bad)] {
            let content = json!({"spec": {"part": {format!("f{number}"): value}}});
            project
                .widgets
                .post("alice v1", &format!("{name}{number}"), content)
                .ok();
        }
    }
    let bad = Vec::from_iter((0..cases.len()).map(|number| format!("default/bad{number}")));

    for (flags, asks_server) in [("--dry-run", false), ("", true)] {
        let report = project.upgrade_to(&["v2"], flags).exits(1).report();

        let blockers = report["blockers"].as_array().unwrap();
        let named = blockers
            .iter()
            .flat_map(|blocker| strings(&blocker["objects"]));
        assert_same(
            Vec::from_iter(named.map(str::to_owned)),
            bad.clone(),
            &report.to_string(),
        );
        assert!(
            reasons(&report["blockers"])
                .iter()
                .all(|reason| *reason == "Invalid"),
            "{report}"
        );
        assert_eq!(project.restow.count(is_draft) > 0, asks_server);
        assert!(!has_scratch_crd(&project.widgets));
    }
    for name in &bad {
        project.widgets.delete("v1", name).ok();
    }
    project.upgrade_to(&["v2"], "").done();
    project.assert_at(&["v2"]);
}

fn with_new_format() -> Project {
    project(
        [text(), with(text(), json!({"format": "isbn"}))],
        &[("a", json!("0321751043"))],
    )
}

#[test]
fn the_server_judges_what_the_own_rules_cannot_with_the_rights_that_rbac_prints() {
    let mut project = with_new_format();
    let (plane, group) = (project.widgets.plane.clone(), &project.widgets.group);
    let printed = project.restow.script(&format!(
        "restow rbac --upgrade {group} | kubectl create --dry-run=client -o json -f -"
    ));
    let rules = printed.json()["rules"].as_array().unwrap().clone();
    let mut upgrade_with = |rules: &[Value]| {
        let user = plane.guest();
        plane.grant(&user, rules);
        project.restow = restow_as(&plane, user);
        project.upgrade_to(&["v2"], "")
    };

    let without_delete = rules
        .iter()
        .filter(|rule| rule["verbs"] != json!(["delete"]));
    let doubt = upgrade_with(&Vec::from_iter(without_delete.cloned())).blocked_by("NotChecked");
    assert_mentions(doubt, &["isbn", "restow rbac --upgrade"]);
    upgrade_with(&rules).done();

    assert!(!has_scratch_crd(&project.widgets));
}

#[test]
fn no_scratch_crd_is_left_after_an_interrupt_or_after_a_kill_and_any_second_run() {
    for signal in [Signal::INT, Signal::KILL] {
        let project = with_new_format();

        drop(project.signalled(signal, is_draft, ""));

        assert_eq!(has_scratch_crd(&project.widgets), signal == Signal::KILL);
        project.upgrade_to(&["v1"], "").done();
        assert!(!has_scratch_crd(&project.widgets));
    }
}

#[test]
fn a_stricter_version_blocks_only_for_an_object_that_someone_writes_through_it() {
    let strict = with(integer(), json!({"maximum": 5}));
    let project = project([integer(), strict], &[("a", json!(9))]);

    let notice = project
        .upgrade_to(&["v2", "v1"], "")
        .exits(0)
        .cause("Invalid");

    assert_mentions(notice, &["default/a", "No client writes"]);
    project
        .widgets
        .apply("bob v2", "b", json!({"spec": {"part": 4}}))
        .ok();
    let mut stricter = project.release(&["v2", "v1"]);
    let root = &mut stricter["spec"]["versions"][1]["schema"]["openAPIV3Schema"];
    root["properties"]["spec"]["properties"]["part"]["maximum"] = json!(3);
    let report = project.upgrade(&stricter, "").exits(1).report();
    assert_eq!(strings(&report["blockers"][0]["objects"]), ["default/b"]);
}

#[test]
fn an_old_default_that_the_release_refuses_is_taken_out_and_a_chosen_value_is_not() {
    let preset = |schema, default: Value| with(schema, json!({"default": default}));
    let fields = |more| {
        object(with(
            json!({"weight": preset(integer(), json!(1)), "name": text()}),
            more,
        ))
    };
    let old = fields(json!({"mode": preset(text(), json!("legacy"))}));
    // A new default changes the object, so no server lets the old value pass as unchanged.
    let new = fields(json!({"mode": text(), "more": preset(text(), json!("x"))}));
    let new = ruled(new, "!has(self.mode) || self.mode != 'legacy'");
    let project = project([old, new], &[]);
    let apply = |version: &str, name, part| {
        (project.widgets).apply(
            &format!("alice {version}"),
            name,
            json!({"spec": {"part": part}}),
        )
    };
    apply("v1", "a", json!({"name": "x"})).ok();
    apply("v1", "chosen", json!({"mode": "legacy"})).ok();

    let blocker = project.upgrade_to(&["v2"], "").blocked_by("Invalid");
    assert_eq!(strings(&blocker["objects"]), ["default/chosen"]);
    apply("v1", "chosen", json!({"mode": "modern"})).ok();
    let notice = project
        .upgrade_to(&["v2"], "")
        .exits(0)
        .cause("DefaultsDropped");

    assert_eq!(strings(&notice["paths"]), ["spec.part.mode"]);
    project.assert_at(&["v2"]);
    let part = project.widgets.stored("a")["spec"]["part"].take();
    assert_eq!((&part["mode"], &part["weight"]), (&Value::Null, &json!(1)));
    assert_eq!(project.widgets.entries("a"), ["alice Apply v2"]);
    apply("v2", "a", json!({"name": "changed"})).ok();
}

#[test]
fn a_rule_that_only_the_new_list_can_afford_does_not_stop_the_bridge() {
    let costly = ruled(
        with(
            list(with(text(), json!({"maxLength": 64}))),
            json!({"maxItems": 64}),
        ),
        "self.all(x, self.exists_one(y, x == y))",
    );
    let old = list(object(json!({"name": text()})));
    let new = with(
        list(object(json!({"name": text(), "tags": costly}))),
        json!({"maxItems": 8}),
    );
    let project = project([old, new], &[("a", json!([{"name": "x"}]))]);

    project.upgrade_to(&["v2"], "").done();

    project.assert_at(&["v2"]);
}

#[test]
fn a_new_default_is_blamed_on_no_admission_and_is_no_loss_on_the_way_back() {
    let definition = || {
        let preset = with(text(), json!({"default": "auto"}));
        Definition::between(json!({"legacy": text()}), json!({"mode": preset}))
    };
    let [staying, rolled_back] = [(); 2].map(|()| Project::at(definition(), &["v1"]));
    for project in [&staying, &rolled_back] {
        project.widgets.make_usual("v1", "a");
    }

    let both = staying
        .upgrade_to(&["v1", "v2"], "--accept WouldLoseOwners")
        .done();
    rolled_back.upgrade_to(&["v2"], "--prepare").done();
    rolled_back
        .restow
        .write("next.json", rolled_back.release(&["v1"]));
    let back = rolled_back.restow.run(&upgrading("--settle 1s")).done();

    assert!(
        !reasons(&both["notices"]).contains(&"ChangedByAdmission"),
        "{both}"
    );
    assert!(
        reasons(&back["notices"]).contains(&"DefaultsDropped"),
        "{back}"
    );
    rolled_back.assert_at(&["v1"]);
}

#[test]
fn an_object_that_a_new_default_takes_past_the_limit_is_blocked_in_the_plan() {
    let padding = with(text(), json!({"default": "x".repeat(40_000)}));
    let project = Project::at(
        Definition::between(json!({}), json!({"padding": padding})),
        &["v1"],
    );
    let coloured = |length: usize| json!({"spec": {"color": "x".repeat(length)}});
    project
        .widgets
        .apply("alice v1", "big", coloured((3 << 19) - 20_000))
        .ok();

    project.upgrade_to(&["v2"], "").blocked_by("TooLarge");

    assert_eq!(project.widgets.stored_versions(), ["v1"]);
    project
        .widgets
        .apply("alice v1", "big", coloured(1 << 20))
        .ok();
    project.upgrade_to(&["v2"], "").done();
}
