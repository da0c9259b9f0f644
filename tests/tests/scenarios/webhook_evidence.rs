//! Behind a conversion webhook, a value is lost unless it is found in what will be stored.

use restow_tests::reshape::{Conversion, STAMP, rename_in_spec};

use crate::{prelude::*, webhook_data::lost_paths, webhook_ownership::reshaped};

/// Widgets with these specs, applied through v1. `up` edits the whole object on its way to v2, and
/// nothing is edited on the way back.
pub fn converted_one_way(
    [old, new]: [Value; 2],
    specs: Value,
    up: impl Fn(&mut Value) + Send + Sync + 'static,
) -> (Kind, Webhook) {
    let webhook = Webhook::conversion(move |object, to| {
        if to == "v2" {
            up(object);
        }
        Ok(())
    });
    let widgets = Definition::between(old, new)
        .converted_by(&webhook)
        .install();
    for (name, spec) in specs.as_object().unwrap() {
        widgets.apply("alice v1", name, json!({"spec": spec})).ok();
    }
    widgets.store_as("v2");
    (widgets, webhook)
}

pub fn take(object: &mut Value, field: &str) -> Option<Value> {
    object["spec"].as_object_mut()?.remove(field)
}

#[test]
fn a_stamp_hides_no_loss() {
    let conversion = Conversion {
        noisy: true,
        ..Conversion::of(&["drop a field and invent one", "rename"])
    };
    let (widgets, _webhook) = reshaped(&conversion);
    widgets
        .apply("alice v1", "kept", json!({"spec": {"colour": "red"}}))
        .ok();
    widgets
        .apply("alice v1", "w0", json!({"spec": {"legacy": "x"}}))
        .ok();
    widgets.copy("w0", (1..100).map(|n| format!("w{n}")), |_, json| {
        json.to_owned()
    });
    widgets.store_as("v2");

    for _ in 0..2 {
        let blocker = migrate(&widgets, "--retire v1").blocked_by("WouldLoseData");

        assert_eq!(widgets.stored_in("v2"), ["kept"]);
        assert_eq!(blocker["count"], 100);
    }
}

#[test]
fn a_hash_of_a_value_is_not_the_value_and_a_stash_is() {
    let old = json!({"legacy": text(), "port": integer(), "debug": boolean()});
    let specs = json!({"hashed": {"legacy": "a"}, "stashed": {"port": 80, "debug": true}});
    let (widgets, _webhook) = converted_one_way([old, json!({})], specs, |object| {
        let hash: usize = object["spec"].to_string().bytes().map(usize::from).sum();
        let stash = json!({"port": take(object, "port"), "debug": take(object, "debug")});
        take(object, "legacy");
        object["metadata"]["annotations"][STAMP] = json!(format!("a{hash:x}"));
        object["metadata"]["annotations"]["example.com/stash"] = json!(stash.to_string());
    });

    let report = migrate(&widgets, "--retire v1").exits(1).report();

    widgets.assert_held_in("v1", &["hashed"]);
    assert_eq!(lost_paths(&report), ["spec.legacy"]);
    assert_mentions(
        &widgets.stored("stashed")["metadata"]["annotations"],
        &["80", "true"],
    );
}

#[test]
fn an_equal_value_that_has_another_origin_is_no_evidence() {
    let old = json!({"debug": boolean(), "legacy": text(), "alias": text(), "ready": boolean()});
    let new = json!({"ready": boolean(), "alias": text()});
    let applied = json!({"kubectl.kubernetes.io/last-applied-configuration": r#"{"spec":{"legacy":"only-here"}}"#});
    let specs = json!({"flag": {"debug": true}, "copy": {"color": "green", "legacy": "green"}});
    let (widgets, _webhook) = converted_one_way([old, new], specs, |object| {
        take(object, "debug");
        take(object, "legacy");
        object["spec"]["ready"] = json!(true);
        object["spec"]["alias"] = object["spec"]["color"].clone();
    });
    widgets.copy("copy", ["applied".to_owned()].into_iter(), |_, json| {
        json.to_owned()
    });
    widgets.tamper("applied", |object| {
        object["spec"]["legacy"] = json!("only-here");
        object["metadata"]["annotations"] = applied;
    });

    migrate(&widgets, "--retire v1").blocked_by("WouldLoseData");

    widgets.assert_held_in("v1", &["applied", "copy", "flag"]);
}

#[test]
fn a_rule_does_not_vouch_for_an_object_that_breaks_it() {
    let (widgets, _webhook) = reshaped(&Conversion::of(&["keep a field only with its sibling"]));
    for (name, secure) in [("a", true), ("b", true), ("c", true), ("d", false)] {
        widgets
            .apply(
                "alice v1",
                name,
                json!({"spec": {"secure": secure, "cert": "c"}}),
            )
            .ok();
    }
    widgets.store_as("v2");

    migrate(&widgets, "--retire v1 --concurrency 1").blocked_by("WouldLoseData");

    widgets.assert_held_in("v1", &["d"]);
}

#[test]
fn what_the_served_version_lacks_is_not_lost_on_the_way_to_an_unserved_one() {
    // v1 and v3 are alike. v2 has another name for `colour`, and lacks `legacy`.
    let webhook = Webhook::conversion(|object, to| {
        rename_in_spec(object, to, "colour", "color");
        Ok(())
    });
    let old = json!({"colour": text(), "legacy": text()});
    let versions = Definition::empty()
        .version("v1", old.clone())
        .version("v2", json!({"color": text()}));
    let widgets = versions.version("v3", old).converted_by(&webhook).install();
    widgets
        .apply("alice v1", "kept", json!({"spec": {"colour": "x"}}))
        .ok();
    widgets
        .apply(
            "alice v1",
            "lossy",
            json!({"spec": {"colour": "x", "legacy": "x"}}),
        )
        .ok();
    widgets.store_as("v3");
    widgets.serve("v3", false);

    let repair = repairing(&widgets, "--retire v1 --settle 0s");
    let blocker = restow(&widgets).run(&repair).blocked_by("WouldLoseData");

    widgets.assert_held_in("v1", &["lossy"]);
    assert_eq!(widgets.stored("kept")["spec"], json!({"colour": "x"}));
    assert_eq!(strings(&blocker["paths"]), ["spec.legacy"]);
    assert_mentions(&blocker["remedy"], &["Serve v3"]);
}

#[test]
fn a_rehearsal_that_is_refused_proves_nothing() {
    let specs = json!({"kept": {"color": "red"}, "lossy": {"color": "red", "legacy": "x"}});
    let (widgets, _webhook) =
        converted_one_way([json!({"legacy": text()}), json!({})], specs, |object| {
            drop(take(object, "legacy"))
        });
    // Nothing in its entries says that the object is still stored as v1.
    widgets.tamper("lossy", |object| {
        object["metadata"]["managedFields"][0]["apiVersion"] = json!(widgets.api_version("v2"));
    });
    let _guard =
        Webhook::admission(
            &widgets,
            "kept",
            |request| match request["requestKind"]["version"].as_str() {
                Some("v1") => Admission::Deny("v1 is closed".into()),
                _ => Admission::Allow,
            },
        );

    let blocker = migrate(&widgets, "--retire v1").blocked_by("Denied");

    widgets.assert_held_in("v1", &["lossy"]);
    assert_eq!(strings(&blocker["paths"]), ["spec.legacy"]);
    assert_mentions(&blocker["message"], &["dry run through v1", "v1 is closed"]);
    migrate(&widgets, "--retire v1 --allow-loss spec.legacy").done();
}

#[test]
fn a_value_that_comes_back_as_a_synonym_is_reported_as_changed() {
    let schemas = [
        choice(&["Stop", "Next", "Borrow"]),
        choice(&["Stop", "Next"]),
    ]
    .map(|policy| json!({"policy": policy}));
    let specs = json!({"current": {"policy": "Stop"}, "deprecated": {"policy": "Borrow"}});
    let (widgets, _webhook) = converted_one_way(schemas, specs, |object| {
        if object["spec"]["policy"] == "Borrow" {
            object["spec"]["policy"] = json!("Stop");
        }
    });

    let blocker = migrate(&widgets, "--retire v1").blocked_by("WouldLoseData");

    widgets.assert_held_in("v1", &["deprecated"]);
    assert_mentions(&blocker["message"], &["would change these values"]);
    migrate(
        &widgets,
        &format!("--retire v1 {}", commands_in(&blocker["remedy"])[0]),
    )
    .done();
    assert_eq!(widgets.stored("deprecated")["spec"]["policy"], "Stop");
    assert_eq!(
        owners_of(&widgets.owners("v2", "deprecated"), "/spec/policy"),
        ["alice"]
    );
}

#[test]
fn a_list_that_is_reordered_gets_a_notice_even_if_the_way_back_hides_it() {
    for is_restored in [false, true] {
        let webhook = Webhook::conversion(move |object, to| {
            if let Some(args) = object["spec"]["args"]
                .as_array_mut()
                .filter(|_| to == "v2" || is_restored)
            {
                args.reverse();
            }
            Ok(())
        });
        let args = json!({"args": list(text())});
        let widgets = Definition::between(args.clone(), args)
            .converted_by(&webhook)
            .install();
        widgets
            .apply("alice v1", "a", json!({"spec": {"args": ["b", "a"]}}))
            .ok();
        widgets.store_as("v2");

        let notice = migrate(&widgets, "--retire v1")
            .exits(0)
            .cause("ChangedByConversion");

        assert_eq!(widgets.stored("a")["spec"]["args"], json!(["a", "b"]));
        assert_eq!(strings(&notice["paths"]), ["spec.args"]);
    }
}

#[test]
fn values_that_only_seem_to_be_kept_are_held() {
    let fields = json!({
        "account": text(),
        "home": text(),
        "user": text(),
        "group": text(),
        "tier": text(),
        "values": anything(),
    });
    let specs = json!({
        "labelled": {"tier": "gold"},
        "like-the-namespace": {"account": "default"},
        "retyped": {"values": {"tag": "123"}},
        "swapped": {"user": "alice", "group": "staff"},
    });
    let (widgets, _webhook) = converted_one_way([fields.clone(), fields], specs, |object| {
        let spec = object["spec"].clone();
        match object["metadata"]["name"].as_str().unwrap() {
            "labelled" => object["metadata"]["labels"]["tier"] = spec["tier"].clone(),
            "retyped" => object["spec"]["values"]["tag"] = json!(123),
            "swapped" => object["spec"] = json!({"user": spec["group"], "group": spec["user"]}),
            _ => object["spec"] = json!({"home": object["metadata"]["namespace"]}),
        }
    });
    widgets.tamper("labelled", |object| {
        object["metadata"]["labels"] = json!({"tier": "frontend"});
        object["metadata"]["managedFields"][0]["fieldsV1"]["f:metadata"] =
            json!({"f:labels": {"f:tier": {}}});
    });

    let report = migrate(&widgets, "--retire v1").exits(1).report();

    widgets.assert_held_in(
        "v1",
        &["labelled", "like-the-namespace", "retyped", "swapped"],
    );
    assert_eq!(reasons(&report["blockers"]), ["WouldLoseData"; 4]);
}

#[test]
fn a_value_that_gets_a_unit_or_is_split_on_its_way_is_kept() {
    let fields =
        json!({"sizeGi": integer(), "volume": text(), "hosts": text(), "hostList": list(text())});
    let specs = json!({"a": {"sizeGi": 10, "hosts": "one,two"}});
    let (widgets, _webhook) = converted_one_way([fields.clone(), fields], specs, |object| {
        if let Some(size) = take(object, "sizeGi") {
            object["spec"]["volume"] = json!(format!("{size}Gi"));
        }
        if let Some(Value::String(hosts)) = take(object, "hosts") {
            object["spec"]["hostList"] = hosts.split(',').collect();
        }
    });

    migrate(&widgets, "--retire v1").done();

    assert_eq!(
        widgets.stored("a")["spec"],
        json!({"volume": "10Gi", "hostList": ["one", "two"]})
    );
}
