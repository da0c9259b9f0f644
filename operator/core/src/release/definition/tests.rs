use super::*;

fn definition(versions: &[&str], conversion: Value) -> Definition {
    let version = |words: &&str| {
        json!({
            "name": words.split(' ').next(),
            "served": !words.contains("unserved"),
            "storage": words.contains("storage"),
            "schema": {"openAPIV3Schema": {"type": "object"}},
        })
    };
    Definition(json!({
        "metadata": {"name": "things.g", "annotations": {}},
        "spec": {"versions": Vec::from_iter(versions.iter().map(version)), "conversion": conversion},
    }))
}

fn by_name() -> Value {
    json!({"strategy": "None"})
}

fn webhook(url: &str, ca_bundle: &str) -> Value {
    json!({"strategy": "Webhook", "webhook": {"clientConfig": {"url": url, "caBundle": ca_bundle}}})
}

fn with_owners(mut crd: Definition, owners: &[(&str, Value)]) -> Definition {
    let entry = |(manager, fields): &(&str, Value)| {
        json!({
            "manager": manager,
            "operation": "Update",
            "apiVersion": "apiextensions.k8s.io/v1",
            "fieldsType": "FieldsV1",
            "fieldsV1": {"f:spec": fields},
        })
    };
    crd.0["metadata"]["managedFields"] = owners.iter().map(entry).collect();
    crd
}

#[test]
fn every_trial_can_be_undone_and_made_twice() {
    let mut release = definition(&["v2 storage"], webhook("new", "a"));
    release.0["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] = json!("a/b");
    for versions in [
        &["v1 storage"][..],
        &["v2 unserved", "v1 storage"],
        &["v2", "v1 storage"],
    ] {
        for conversion in [by_name(), webhook("running", "b")] {
            let now = definition(versions, conversion);

            let trial = now.with_trial_of(&release);

            assert!(trial.serves("v2") && trial.storage() == "v1" && trial.has_webhook());
            assert_eq!(trial.with_trial_of(&release), trial);
            assert_eq!(trial.before_trial(), now);
        }
    }
}

#[test]
fn the_bridge_keeps_the_running_webhook_and_no_sign_of_the_trial() {
    let now = definition(&["v1 storage"], webhook("running", "a"));
    let release = definition(&["v2 storage"], by_name());

    let bridge = now.with_trial_of(&release).with_storage_of(&release);

    assert_eq!(
        bridge,
        definition(&["v1", "v2 storage"], webhook("running", "a"))
    );
}

#[test]
fn what_others_have_injected_stays_for_as_long_as_there_is_a_webhook() {
    let client_config = |fields| json!({"f:conversion": {"f:webhook": {"f:clientConfig": fields}}});
    let now = with_owners(
        definition(&["v1 storage"], webhook("old", "injected")),
        &[
            ("helm", json!({"f:versions": {}})),
            ("injector", client_config(json!({"f:caBundle": {}}))),
        ],
    );
    let conversion_after = |conversion| {
        now.upgraded_to(&definition(&["v1 storage"], conversion)).0["spec"]["conversion"].take()
    };

    assert_eq!(
        conversion_after(webhook("new", "other")),
        webhook("new", "injected")
    );
    assert_eq!(conversion_after(Value::Null), by_name());
}

#[test]
fn a_placeholder_never_replaces_a_certificate_and_a_new_certificate_does() {
    let now = definition(&["v1 storage"], webhook("a", "old"));
    for (given, wanted) in [("Cg==", "old"), ("new", "new")] {
        let next = now.upgraded_to(&definition(&["v1 storage"], webhook("a", given)));

        assert_eq!(next.0["spec"]["conversion"], webhook("a", wanted));
    }
}

/// v1 has `spec.legacy` and a free-form `spec.extra`, and v2 has neither.
fn with_schemas(versions: &[&str]) -> Definition {
    let mut crd = definition(versions, by_name());
    let names = json!({"kind": "Thing", "plural": "things"});
    let spec = &mut crd.0["spec"];
    (spec["group"], spec["names"], spec["scope"]) = (json!("g"), names, json!("Cluster"));
    crd.edit_schemas(|version, root| {
        let fields = match version {
            "v1" => json!({
                "legacy": {"type": "string", "default": "x", "allOf": [{"minLength": 1}]},
                "extra": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
            }),
            _ => json!({"extra": {"type": "object"}}),
        };
        root["properties"] = json!({"spec": {"type": "object", "properties": fields}});
        root["x-kubernetes-validations"] = json!([{"rule": "has(self.spec)"}]);
    });
    crd
}

#[test]
fn closing_can_be_made_twice_and_undone_and_keeps_the_authors_validation() {
    let now = with_schemas(&["v1 storage", "v3"]);
    let next = with_schemas(&["v1", "v2 storage"]);
    let closure = now.closure_before(&next, &[].into()).unwrap();

    let closed = now.closed(&closure).unwrap();

    assert_eq!(
        closed.closed_parts().unwrap(),
        ["spec.extra in v1", "spec.legacy in v1", "v3"]
    );
    assert_eq!(closed.closure_before(&next, &[].into()).unwrap(), closure);
    assert_eq!(closed.closed(&closure).unwrap(), closed);
    assert_eq!(closed.reopened().unwrap(), now);
}

#[test]
fn a_field_stays_closed_while_the_storage_version_would_drop_its_value() {
    let (now, release) = (with_schemas(&["v1 storage"]), with_schemas(&["v2 storage"]));
    let closure = now.closure_before(&now.with_storage_of(&release), &[].into());
    let bridge = now
        .closed(&closure.unwrap())
        .unwrap()
        .with_storage_of(&release);
    let last = bridge.closure_before(&release, &[].into()).unwrap();

    let closed = bridge.closed(&last).unwrap();

    assert_eq!(closed.closed_parts().unwrap(), ["v1"]);
    assert_eq!(closed.reopened().unwrap(), bridge);
    assert_eq!(bridge.closed_parts().unwrap().len(), 2);
}
