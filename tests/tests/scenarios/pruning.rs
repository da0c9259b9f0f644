//! Values that the server prunes, wherever they lie, held against the server's own pruning.

use std::collections::BTreeSet;

use restow_tests::generated::Layout;

use crate::prelude::*;

fn widgets_with(old: Value, new: Value, spec: Value) -> Kind {
    let widgets = Definition::between(old, new).install();
    widgets.apply("alice v1", "a", json!({"spec": spec})).ok();
    widgets.store_as("v2");
    widgets
}

/// Whether v1 is served or not, the object is left as it is. Gives all that restow said.
fn blocked_either_way(widgets: &Kind, path: &str) -> String {
    let (before, mut said) = (widgets.snapshot(), String::new());
    for is_served in [true, false] {
        widgets.serve("v1", is_served);

        let outcome = migrate(widgets, "--retire v1").exits(1);

        assert_eq!(widgets.snapshot(), before);
        assert!(
            strings(&outcome.cause("WouldLoseData")["paths"]).contains(&path),
            "{outcome:?}"
        );
        said += &format!("{}{}", outcome.stdout, outcome.stderr);
    }
    said
}

#[test]
fn a_null_that_a_default_would_replace() {
    let widgets = widgets_with(
        json!({"ttl": with(text(), json!({"nullable": true}))}),
        json!({"ttl": with(text(), json!({"default": "1h"}))}),
        json!({"ttl": null}),
    );

    let blocker = migrate(&widgets, "--retire v1").blocked_by("WouldLoseData");

    widgets.assert_held_in("v1", &["a"]);
    assert_eq!(strings(&blocker["paths"]), ["spec.ttl"]);
    migrate(&widgets, "--retire v1 --allow-loss spec.ttl").done();
    assert_eq!(widgets.stored("a")["spec"]["ttl"], "1h");
}

#[test]
fn a_value_in_a_list_below_a_free_form_node_that_gets_a_schema() {
    let typed = object(json!({"rules": list(object(json!({"name": text()})))}));
    let spec = json!({"config": {"rules": [{"name": "a", "extra": "x"}]}});
    let widgets = widgets_with(
        json!({"config": anything()}),
        json!({"config": typed}),
        spec,
    );

    blocked_either_way(&widgets, "spec.config.rules[].*");
}

#[test]
fn a_value_in_the_metadata_of_what_becomes_an_embedded_resource() {
    let embedded = with(anything(), json!({"x-kubernetes-embedded-resource": true}));
    let template = |metadata| json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata});
    let spec = json!({"template": template(json!({"name": "a", "team": "x"}))});
    let widgets = widgets_with(
        json!({"template": anything()}),
        json!({"template": embedded}),
        spec,
    );

    blocked_either_way(&widgets, "spec.template.metadata.*");

    widgets.serve("v1", true);
    let harmless = template(json!({"name": "a", "labels": {"team": "x"}}));
    widgets
        .apply("alice v1", "a", json!({"spec": {"template": harmless}}))
        .ok();
    migrate(&widgets, "--retire v1").done();
    assert_eq!(widgets.stored("a")["spec"]["template"], harmless);
}

#[test]
fn labels_that_an_embedded_resource_cannot_hold() {
    let embedded = with(anything(), json!({"x-kubernetes-embedded-resource": true}));
    let template =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"labels": {"version": 1}}});
    let spec = json!({"template": template});
    let widgets = widgets_with(
        json!({"template": anything()}),
        json!({"template": embedded}),
        spec,
    );
    let before = widgets.snapshot();

    let blocker = migrate(&widgets, "--retire v1 --patience 1s").blocked_by("WouldLoseData");
    widgets.serve("v1", false);
    let _ = migrate(&widgets, "--patience 1s").exits(1);

    assert_eq!(widgets.snapshot(), before);
    assert_eq!(
        strings(&blocker["paths"]),
        ["spec.template.metadata.labels"]
    );
}

#[test]
fn free_form_keys_are_never_printed_and_their_loss_can_be_accepted() {
    let keys = Value::from_iter((0..3000).map(|number| (format!("hunter{number}"), json!("x"))));
    let (old, new) = (
        json!({"config": anything()}),
        json!({"config": object(json!({"a": text()}))}),
    );
    let widgets = widgets_with(old, new, json!({"config": keys}));

    let mut said = blocked_either_way(&widgets, "spec.config.*");
    said += &check(&widgets, "-o text").stdout;
    said += &migrate(&widgets, "--allow-loss 'spec.config.**'").ok();

    widgets.assert_migrated_to("v2");
    assert!(!said.contains("hunter") && said.len() < 20_000, "{said}");
}

#[test]
fn a_report_stays_short_when_thousands_of_declared_paths_are_lost() {
    let each =
        |value: Value| Value::from_iter((0..2000).map(|n| (format!("field{n}"), value.clone())));
    let widgets = widgets_with(each(text()), json!({}), each(json!("x")));

    let said = blocked_either_way(&widgets, "spec.field0");

    assert_mentions(&said, &["1980 more paths"]);
    assert!(said.len() < 20_000, "{} bytes", said.len());
}

/// The pointers of all values. Null and `[]` are none.
fn values(value: &Value, pointer: String, found: &mut BTreeSet<String>) {
    match value {
        Value::Null => return,
        Value::Array(items) if items.is_empty() => return,
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                values(item, format!("{pointer}/{index}"), found);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                values(field, format!("{pointer}/{name}"), found);
            }
        }
        _ => {}
    }
    found.insert(pointer);
}

fn stored_values(widgets: &Kind, name: &str) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    values(&widgets.stored(name)["spec"], String::new(), &mut found);
    found
}

/// Gives the number of objects that lose a value, and of those that do not.
fn agrees_with_the_server(seed: u64, is_served: bool) -> [usize; 2] {
    let mut layout = Layout::generate(seed);
    let widgets = Definition::empty()
        .version("v1", layout.old_schema())
        .version("v2", layout.new_schema())
        .install();
    let names = Vec::from_iter((0..12).map(|number| format!("w{number}")));
    for (number, name) in names.iter().enumerate() {
        // A create prunes what v1 lacks, and an apply refuses it.
        let created = widgets
            .post("creator v1", name, json!({"spec": layout.object()}))
            .ok();
        if number % 2 == 0 {
            widgets.delete("v1", name).ok();
            widgets
                .apply("applier v1", name, json!({"spec": created["spec"]}))
                .ok();
        }
    }
    widgets.store_as("v2");
    widgets.serve("v1", is_served);
    let before = Vec::from_iter(names.iter().map(|name| stored_values(&widgets, name)));

    let outcome = migrate(&widgets, "--retire v1");

    let (held, mut counts) = (widgets.stored_in("v1"), [0, 0]);
    for (name, before) in names.iter().zip(before) {
        let about = format!("seed {seed}, {name}, after {outcome:?}");
        assert_same(stored_values(&widgets, name), before.clone(), &about);
        let forced = widgets.update("anyone v2", name, json!({}));
        // v2 can be too strict for the object, which then has nothing to be compared with.
        if forced.code == 422 {
            continue;
        }
        forced.ok();
        let loses = stored_values(&widgets, name) != before;
        // An unserved version leaves room for doubt, and a served one does not.
        assert!(
            loses || !is_served || !held.contains(name),
            "a false alarm: {about}"
        );
        counts[usize::from(!loses)] += 1;
    }
    counts
}

#[test]
fn generated_schemas_block_exactly_the_objects_that_the_server_would_prune() {
    let mut totals = [0, 0];
    for seed in seeds(0..8) {
        for is_served in [true, false] {
            let counts = agrees_with_the_server(seed, is_served);
            totals = [totals[0] + counts[0], totals[1] + counts[1]];
        }
    }

    println!(
        "{} objects would lose a value, and {} would not",
        totals[0], totals[1]
    );
    assert!(totals[0] > 0 && totals[1] > 0);
}
