//! Ownership across a conversion webhook.

use restow_tests::reshape::{Conversion, Section, merge, rename_in_spec};

use crate::prelude::*;

/// The webhook must live as long as the kind.
pub fn reshaped(conversion: &Conversion) -> (Kind, Webhook) {
    let webhook = conversion.webhook();
    (conversion.definition(&webhook).install(), webhook)
}

/// Deals the sample values of every change out in turn: in spec to two appliers and an updater, in
/// status to two controllers. The two appliers share `spec.id`.
pub fn fill(kind: &Kind, conversion: &Conversion, name: &str, number: u32) {
    let id = json!({"spec": {"id": "x"}});
    let mut manifests = [id.clone(), id, json!({}), json!({}), json!({})];
    let pieces = conversion
        .changes
        .iter()
        .flat_map(|(at, change)| (change.sample)(number).into_iter().map(move |p| (at, p)));
    for (turn, (section, piece)) in pieces.enumerate() {
        // A merge patch would replace a list.
        let has_list = piece.to_string().contains('[');
        match section {
            Section::Status => merge(
                &mut manifests[3 + if has_list { 0 } else { turn % 2 }],
                &json!({"status": piece}),
            ),
            _ => merge(
                &mut manifests[turn % if has_list { 2 } else { 3 }],
                &json!({"spec": piece}),
            ),
        }
    }
    let [alice, bob, carol, controller, prober] = manifests;
    kind.apply("alice v1", name, alice).ok();
    kind.apply("bob v1", name, bob).ok();
    kind.update("carol v1", name, carol).ok();
    kind.apply("controller v1 status", name, controller).ok();
    kind.update("prober v1 status", name, prober).ok();
}

/// Changing what v1 uses as a list key removes one item and adds another, so it conflicts with
/// nobody until the entries are converted. From then on it belongs to those who own the rest of the
/// item.
pub fn with_old_keys_owned(mut owners: Owners) -> Owners {
    let in_routes = owners
        .iter()
        .filter(|(pointer, _)| pointer.contains("/routes/"));
    let keys = Vec::from_iter(
        in_routes.map(|(pointer, by)| (pointer.replace("/weight", "/name"), by.clone())),
    );
    owners.extend(keys);
    owners
}

fn keeps_every_owner(old_version_is_served: bool) {
    let conversion = Conversion::everything();
    let (widgets, _webhook) = reshaped(&conversion);
    let names = ["a", "b"];
    for (number, name) in (1..).zip(names) {
        fill(&widgets, &conversion, name, number);
        widgets
            .update(
                "dave v1",
                name,
                json!({"metadata": {"annotations": {"example.com/zone": "z", "own": "x"}}}),
            )
            .ok();
    }
    widgets.store_as("v2");
    widgets.serve("v1", old_version_is_served);
    let state = || {
        names.map(|name| {
            (
                widgets.owners("v2", name),
                widgets.left_by("stranger v2", name, json!({"spec": {"id": "x"}})),
            )
        })
    };
    let before = state();

    migrate(
        &widgets,
        if old_version_is_served {
            "--retire v1"
        } else {
            ANY_LOSS
        },
    )
    .done();

    widgets.assert_migrated_to("v2");
    widgets.remove("v1").ok();
    for ((owners, content), (owners_before, content_before)) in state().into_iter().zip(before) {
        assert_eq!(content, content_before);
        assert_same(&owners, &with_old_keys_owned(owners_before), "owners");
        assert_eq!(owners_of(&owners, "/spec/id"), ["alice", "bob"]);
        assert_eq!(owners_of(&owners, "/spec/zone"), ["dave"]);
        assert_eq!(owners_of(&owners, "/spec/origin"), NONE);
        assert_ne!(
            owners_of(&owners, "/spec/left"),
            owners_of(&owners, "/spec/right")
        );
        assert_eq!(owners_of(&owners, "/spec/reference").len(), 2);
    }
}

#[test]
fn every_kind_of_change_keeps_its_owners() {
    keeps_every_owner(true);
}

#[test]
fn owners_are_kept_when_the_old_version_is_unserved() {
    keeps_every_owner(false);
}

#[test]
fn what_an_applier_leaves_out_is_still_removed() {
    let (widgets, _webhook) = reshaped(&Conversion::everything());
    let spec = json!({
        "id": "x",
        "colour": "red",
        "tags": ["a", "b"],
        "env": {"A": "1", "B": "2"},
        "cpu": 1,
    });
    widgets.apply("alice v1", "a", json!({"spec": spec})).ok();
    widgets
        .apply(
            "bob v1",
            "a",
            json!({"spec": {"tags": ["b", "c"], "env": {"C": "3"}, "memory": 2}}),
        )
        .ok();
    widgets.store_as("v2");

    migrate(&widgets, "--retire v1").done();

    widgets.remove("v1").ok();
    let left = widgets.left_by(
        "alice v2",
        "a",
        json!({"spec": {"id": "x", "vars": [{"name": "A", "value": "1"}]}}),
    );
    let spec = json!({
        "id": "x",
        "origin": "converted",
        "marks": [{"name": "b"}, {"name": "c"}],
        "vars": [{"name": "A", "value": "1"}, {"name": "C", "value": "3"}],
        "resources": {"memory": 2},
    });
    assert_eq!(left["spec"], spec);
}

#[test]
fn an_applier_that_could_not_move_to_the_new_version_can() {
    let (widgets, _webhook) = reshaped(&Conversion::everything());
    widgets
        .apply(
            "alice v1",
            "a",
            json!({"spec": {"id": "x", "colour": "red"}}),
        )
        .ok();
    widgets
        .apply("bob v1", "a", json!({"spec": {"cpu": 1}}))
        .ok();
    widgets.store_as("v2");
    let moves = || {
        widgets.apply(
            "alice v2",
            "a",
            json!({"spec": {"id": "x", "color": "blue"}}),
        )
    };
    assert_eq!(moves().code, 500);
    let untouched = widgets.snapshot();

    assert_mentions(
        migrate(&widgets, "").blocked_by("StillServed"),
        &["webhook", "--retire v1"],
    );
    assert_eq!(widgets.snapshot(), untouched);
    migrate(&widgets, "--retire v1").done();

    assert_eq!(moves().ok()["spec"]["color"], "blue");
}

#[test]
fn a_value_stashed_in_an_annotation_keeps_its_own_owner() {
    let (widgets, _webhook) = reshaped(&Conversion::everything());
    let stash = json!({"example.com/stash": r#"{"extra":"one"}"#});
    widgets
        .apply(
            "alice v1",
            "a",
            json!({"metadata": {"annotations": stash}, "spec": {"id": "x"}}),
        )
        .ok();
    widgets.store_as("v2");

    migrate(&widgets, "--retire v1").done();

    assert_eq!(widgets.stored("a")["spec"]["extra"], "one");
    let owners = widgets.owners("v2", "a");
    assert_eq!(
        (
            owners_of(&owners, "/spec/id"),
            owners_of(&owners, "/spec/extra")
        ),
        (vec!["alice"], vec![])
    );
}

#[test]
fn a_mapping_that_depends_on_a_value_is_not_reused_blindly() {
    // `target` is a host or a socket, as `local` says. The objects are otherwise alike.
    let webhook = Webhook::conversion(|object, to| {
        let [first, second] = if object["spec"]["local"] == true {
            ["socket", "host"]
        } else {
            ["host", "socket"]
        };
        rename_in_spec(object, to, "target", first);
        rename_in_spec(object, to, "fallback", second);
        Ok(())
    });
    let widgets = Definition::empty()
        .version(
            "v1",
            json!({"local": boolean(), "target": text(), "fallback": text()}),
        )
        .version(
            "v2",
            json!({"local": boolean(), "host": text(), "socket": text()}),
        )
        .converted_by(&webhook)
        .install();
    for name in ["a", "b", "c", "d"] {
        widgets
            .apply(
                "alice v1",
                name,
                json!({"spec": {"local": name == "d", "target": "same"}}),
            )
            .ok();
        widgets
            .apply("bob v1", name, json!({"spec": {"fallback": "same"}}))
            .ok();
    }
    widgets.store_as("v2");

    migrate(&widgets, "--retire v1 --concurrency 1").done();

    assert_eq!(
        owners_of(&widgets.owners("v2", "c"), "/spec/host"),
        ["alice"]
    );
    assert_eq!(owners_of(&widgets.owners("v2", "d"), "/spec/host"), ["bob"]);
}

#[test]
fn rules_are_learned_once_for_a_kind() {
    let probes_for = |count: usize| {
        let (widgets, _webhook) = reshaped(&Conversion::everything());
        let spec =
            json!({"id": "x", "colour": "red@", "env": {"A@": "1", "B@": "2"}, "tags": ["t@"]});
        widgets.apply("alice v1", "w", json!({"spec": spec})).ok();
        widgets
            .apply("bob v1", "w", json!({"spec": {"env": {"C@": "3"}}}))
            .ok();
        widgets.copy("w", (1..count).map(|n| format!("w{n}")), |n, json| {
            json.replace('@', &n.to_string())
        });
        widgets.store_as("v2");
        let restow = restow(&widgets);
        restow.run(&migration(&widgets, "--retire v1")).done();
        let owners = widgets.owners("v2", &format!("w{}", count - 1));
        assert_eq!(
            [
                owners_of(&owners, "/spec/vars/1/value"),
                owners_of(&owners, "/spec/vars/2/value")
            ],
            [["alice"], ["bob"]]
        );
        restow.count(|request| request.uri.contains("/v2/") && request.uri.contains("restow-probe"))
    };

    assert_eq!(probes_for(60), probes_for(3));
}

#[test]
fn a_dry_run_prints_the_mapping_for_each_manager() {
    let (widgets, _webhook) = reshaped(&Conversion::everything());
    widgets
        .apply(
            "alice v1",
            "a",
            json!({"spec": {"id": "x", "address": "hunter2:http"}}),
        )
        .ok();
    widgets
        .update("bob v1", "a", json!({"spec": {"env": {"hunter2": "1"}}}))
        .ok();
    widgets.store_as("v2");

    let text = migrate(&widgets, "--retire v1 --dry-run -o text --verbose").ok();

    widgets.assert_held_in("v1", &["a"]);
    let lines = [
        "Ownership of alice, v1 → v2",
        "spec.address → spec.machine, spec.service",
        "spec.env.* → spec.vars[]",
    ];
    assert_mentions(&text, &lines);
    assert!(!text.contains("hunter2"));
}

#[test]
fn entries_in_a_removed_version_are_carried_by_name_even_under_a_webhook() {
    let (widgets, _webhook) = reshaped(&Conversion::everything());
    widgets.store_as("v2");
    widgets
        .apply(
            "alice v1",
            "a",
            json!({"spec": {"id": "x", "colour": "red"}}),
        )
        .ok();
    widgets.set_stored_versions(&["v2"]);
    widgets.remove("v1").ok();

    let notice = migrate(&widgets, "").exits(0).cause("PathsDropped");

    widgets.assert_migrated_to("v2");
    assert_eq!(strings(&notice["paths"]), ["spec.colour"]);
    assert_eq!(
        Vec::from_iter(widgets.owners("v2", "a").into_keys()),
        ["/spec/id"]
    );
}
