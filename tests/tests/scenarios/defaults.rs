//! A value that only equals the old schema's default may go.

use restow_tests::reshape::rename_in_spec;

use crate::{
    prelude::*,
    webhook_evidence::{converted_one_way, take},
};

fn source_with_default(default: &str) -> Value {
    json!({"source": with(text(), json!({"default": default}))})
}

fn specs() -> Value {
    json!({"unset": {"color": "red"}, "empty": {"source": ""}, "set": {"source": "queue"}})
}

fn leave_out_empty_source(object: &mut Value) {
    if object["spec"]["source"] == "" {
        take(object, "source");
    }
}

#[test]
fn a_default_that_the_webhook_leaves_out_goes_with_a_notice() {
    let schemas = [source_with_default(""), json!({"source": text()})];
    let (widgets, _webhook) = converted_one_way(schemas, specs(), leave_out_empty_source);

    let notice = migrate(&widgets, "--retire v1")
        .exits(0)
        .cause("DefaultsDropped");

    widgets.assert_migrated_to("v2");
    assert_eq!(
        strings(&notice["objects"]),
        ["default/empty", "default/unset"]
    );
    assert_eq!(widgets.stored("set")["spec"]["source"], "queue");
}

#[test]
fn a_default_that_another_default_would_replace_is_held() {
    let schemas = [source_with_default(""), source_with_default("pod")];
    let (widgets, _webhook) = converted_one_way(schemas, specs(), leave_out_empty_source);

    let blocker = migrate(&widgets, "--retire v1").blocked_by("WouldLoseData");

    widgets.assert_held_in("v1", &["empty", "unset"]);
    assert_mentions(&blocker["message"], &["would change"]);
}

#[test]
fn without_a_webhook_a_default_goes_and_any_other_value_is_held() {
    for is_served in [true, false] {
        let widgets = Definition::between(source_with_default(""), json!({})).install();
        for name in ["unset", "set"] {
            widgets
                .apply("alice v1", name, json!({"spec": specs()[name]}))
                .ok();
        }
        widgets.store_as("v2");
        widgets.serve("v1", is_served);

        let outcome = match is_served {
            true => migrate(&widgets, "--retire v1"),
            false => restow(&widgets).run(&repairing(&widgets, "--settle 0s")),
        };

        widgets.assert_held_in("v1", &["set"]);
        let notice = outcome.exits(1).cause("DefaultsDropped");
        assert_eq!(strings(&notice["objects"]), ["default/unset"]);
    }
}

#[test]
fn a_release_that_drops_only_a_default_is_safe() {
    let widgets = Definition::between(source_with_default(""), json!({})).install();
    widgets
        .apply("alice v1", "a", json!({"spec": specs()["unset"]}))
        .ok();
    let restow = restow(&widgets);
    restow.write("next.json", widgets.released(&["v1", "v2"]));

    assert_mentions(
        restow.run(&checking("-f next.json")).ok(),
        &["DefaultsDropped"],
    );

    widgets
        .apply("alice v1", "a", json!({"spec": specs()["set"]}))
        .ok();
    assert_mentions(
        restow.run(&checking("-f next.json")).exits(1).stdout,
        &["WouldLoseData", "spec.source"],
    );
}

#[test]
fn an_empty_list_that_a_default_would_replace_is_held() {
    let allow = json!({"allow": with(list(text()), json!({"default": ["*"]}))});
    let specs = json!({"nobody": {"allow": []}, "some": {"allow": ["a"]}});
    let (widgets, _webhook) = converted_one_way([allow.clone(), allow], specs, |object| {
        if object["spec"]["allow"] == json!([]) {
            take(object, "allow");
        }
    });

    let blocker = migrate(&widgets, "--retire v1").blocked_by("WouldLoseData");

    widgets.assert_held_in("v1", &["nobody"]);
    assert_eq!(strings(&blocker["paths"]), ["spec.allow"]);
}

#[test]
fn a_default_that_may_go_in_most_objects_is_held_where_another_would_replace_it() {
    let flag = |default: bool| with(boolean(), json!({"default": default}));
    let webhook = Webhook::conversion(|object, to| {
        if to == "v2" && object["spec"]["verify"] == false {
            take(object, "verify");
        }
        rename_in_spec(object, to, "verify", "tls.verify");
        rename_in_spec(object, to, "ca", "tls.ca");
        Ok(())
    });
    let new = json!({"tls": object(json!({"verify": flag(true), "ca": text()}))});
    let widgets = Definition::between(json!({"verify": flag(false), "ca": text()}), new)
        .converted_by(&webhook)
        .install();
    let specs = [
        json!({"verify": true, "ca": "x"}),
        json!({"color": "red"}),
        json!({"ca": "x"}),
    ];
    for (name, spec) in ["a", "b", "c"].into_iter().zip(specs) {
        widgets.apply("alice v1", name, json!({"spec": spec})).ok();
    }
    widgets.store_as("v2");

    migrate(&widgets, "--retire v1 --concurrency 1").blocked_by("WouldLoseData");

    widgets.assert_held_in("v1", &["c"]);
}
