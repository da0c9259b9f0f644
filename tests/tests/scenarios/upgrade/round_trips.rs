//! Behind a webhook, an upgrade reaches a migration's verdict, and does so before storage moves.

use restow_tests::reshape::{Conversion, rename_in_spec};
use rustix::process::Signal;

use super::{Project, renamed_project, staging::after};
use crate::prelude::*;

/// With one Widget `a`, which has this spec.
fn project(definition: Definition, spec: Value) -> Project {
    let project = Project::at(definition, &["v1"]);
    (project
        .widgets
        .apply("alice v1", "a", json!({"spec": spec})))
    .ok();
    project
}

/// The paths that `migrate` and `upgrade` each block as lost. The upgrade has moved no storage then.
#[track_caller]
fn both_verdicts(definition: impl Fn() -> Definition, spec: Value) -> Vec<String> {
    let lost = |outcome: Outcome| match outcome.code {
        0 => Vec::new(),
        _ => Vec::from_iter(
            strings(&outcome.blocked_by("WouldLoseData")["paths"])
                .into_iter()
                .map(str::to_owned),
        ),
    };
    let widgets = definition().install();
    widgets.apply("alice v1", "a", json!({"spec": spec})).ok();
    widgets.store_as("v2");
    let project = project(definition(), spec);
    let before = (project.definition(), project.widgets.snapshot());

    let of_upgrade = lost(project.upgrade_to(&["v2"], ""));

    assert_eq!(of_upgrade, lost(migrate(&widgets, "--retire v1")));
    if of_upgrade.is_empty() {
        project.assert_at(&["v2"]);
        assert_eq!(
            project.widgets.stored("a")["spec"],
            widgets.stored("a")["spec"]
        );
        assert_eq!(project.widgets.entries("a"), ["alice Apply v2"]);
    } else {
        assert_eq!((project.definition(), project.widgets.snapshot()), before);
    }
    of_upgrade
}

#[test]
fn a_value_that_the_way_back_fills_in_again_is_no_loss() {
    let webhook = Webhook::conversion(|object, to| {
        let namespace = object["metadata"]["namespace"].clone();
        if let Some(reference) = object["spec"]["ref"].as_object_mut() {
            reference.remove("namespace");
            reference.extend((to == "v1").then(|| ("namespace".to_owned(), namespace)));
        }
        Ok(())
    });
    let definition = || {
        let old = json!({"ref": object(json!({"name": text(), "namespace": text()}))});
        Definition::between(old, json!({"ref": object(json!({"name": text()}))}))
            .converted_by(&webhook)
    };
    let naming = |namespace| json!({"ref": {"name": "b", "namespace": namespace}});

    assert_eq!(both_verdicts(definition, naming("default")), NONE);
    assert_eq!(
        both_verdicts(definition, naming("other")),
        ["spec.ref.namespace"]
    );
}

#[test]
fn a_synonym_blocks_unless_it_is_only_the_old_default() {
    let webhook = Webhook::conversion(|object, _| {
        for field in ["chosen", "preset"] {
            if object["spec"][field] == "Borrow" {
                object["spec"][field] = json!("Stop");
            }
        }
        Ok(())
    });
    let definition = || {
        let (old, new) = (
            choice(&["Borrow", "Stop", "Next"]),
            choice(&["Stop", "Next"]),
        );
        let preset = with(old.clone(), json!({"default": "Borrow"}));
        Definition::between(
            json!({"chosen": old, "preset": preset}),
            json!({"chosen": new, "preset": new}),
        )
        .converted_by(&webhook)
    };

    assert_eq!(
        both_verdicts(definition, json!({"chosen": "Borrow"})),
        ["spec.chosen"]
    );
    assert_eq!(both_verdicts(definition, json!({"chosen": "Stop"})), NONE);
}

#[test]
fn a_synonym_that_the_old_version_refuses_hides_nothing_else() {
    let webhook = Webhook::conversion(|object, to| {
        rename_in_spec(object, to, "size", "count");
        if object["spec"]["when"] == "Borrow" {
            object["spec"]["when"] = json!("Stop");
        }
        Ok(())
    });
    let old = json!({"size": integer(), "when": choice(&["Borrow", "Next"])});
    let new = json!({"count": integer(), "when": choice(&["Stop", "Next"])});
    let definition = || {
        let both = Definition::empty()
            .version("v1", old.clone())
            .version("v2", new.clone());
        both.converted_by(&webhook)
    };

    assert_eq!(
        both_verdicts(definition, json!({"size": 1, "when": "Borrow"})),
        ["spec.when"]
    );
}

#[test]
fn one_enum_that_becomes_two_and_a_quantity_in_other_words_are_kept() {
    let conversion = Conversion::of(&["an enum to a pair of enums"]);
    let pairing = conversion.webhook();
    let respelling = Webhook::conversion(|object, _| {
        object["spec"]["color"] = json!("4100M");
        Ok(())
    });

    let of_enum = both_verdicts(
        || conversion.definition(&pairing),
        json!({"provider": "pod"}),
    );
    let of_quantity = both_verdicts(
        || Definition::alike().converted_by(&respelling),
        json!({"color": "4.1G"}),
    );

    assert_eq!([of_enum, of_quantity], [NONE; 2]);
}

#[test]
fn a_false_that_a_new_default_would_turn_true_blocks() {
    let webhook = Webhook::conversion(|object, to| {
        let spec = object["spec"].as_object_mut().unwrap();
        spec.retain(|_, value| value != false);
        if to == "v1" {
            spec.entry("on").or_insert(json!(false));
        }
        Ok(())
    });
    let definition = || {
        let preset = with(boolean(), json!({"default": true}));
        Definition::between(json!({"on": boolean()}), json!({"on": preset})).converted_by(&webhook)
    };

    assert_eq!(both_verdicts(definition, json!({"on": false})), ["spec.on"]);
}

#[test]
fn a_value_of_the_status_makes_the_trip_too() {
    let webhook = Webhook::conversion(|object, to| {
        rename_in_spec(object, to, "colour", "color");
        object["status"]
            .as_object_mut()
            .map(|status| status.remove("phase"));
        object
            .as_object_mut()
            .unwrap()
            .retain(|_, part| !part.is_null());
        Ok(())
    });
    let definition = Definition::empty()
        .version("v1", json!({"colour": text()}))
        .version("v2", json!({"color": text()}));
    let project = project(definition.converted_by(&webhook), json!({"colour": "red"}));
    let status = json!({"status": {"phase": "Ready", "replicas": 1}});
    project
        .widgets
        .apply("controller v1 status", "a", status)
        .ok();

    let blocker = project.upgrade_to(&["v2"], "").blocked_by("WouldLoseData");

    assert_eq!(strings(&blocker["paths"]), ["status.phase"]);
    assert_eq!(project.widgets.stored_versions(), ["v1"]);
}

fn is_trip(request: &Request) -> bool {
    request.uri.contains("fieldManager=restow-round-trip")
}

#[test]
fn no_entry_of_a_round_trip_outlives_an_interrupt_or_a_kill() {
    for signal in [Signal::INT, Signal::KILL] {
        let knows_v2 = Arc::new(AtomicBool::new(true));
        let (project, _webhook) = renamed_project(&knows_v2);
        let before = (project.definition(), project.widgets.entries("a"));

        drop(project.signalled(signal, is_trip, ""));

        if signal == Signal::KILL {
            assert_mentions(
                project.widgets.entries("a").join(","),
                &["restow-round-trip Apply v2"],
            );
            // This run is blocked in its plan, and only takes the trial back.
            let mut release = project.release(&["v2"]);
            release["spec"]["scope"] = json!("Cluster");
            project.upgrade(&release, "").blocked_by("ReleaseRefused");
        }
        assert_eq!((project.definition(), project.widgets.entries("a")), before);
    }
}

#[test]
fn a_dry_run_whose_entries_someone_has_dropped_is_not_taken_for_a_trip() {
    let (project, _webhook) = renamed_project(&Arc::new(AtomicBool::new(true)));
    (project
        .widgets
        .update("bob v1", "a", json!({"spec": {"legacy": "x"}})))
    .ok();
    let _staged = project.before(is_trip, |widgets| {
        let mut entries = widgets.stored("a")["metadata"]["managedFields"].take();
        (entries.as_array_mut().unwrap()).retain(|entry| entry["manager"] != "restow-round-trip");
        (widgets.update(
            "operator v1",
            "a",
            json!({"metadata": {"managedFields": entries}}),
        ))
        .ok();
    });

    let blocker = project.upgrade_to(&["v2"], "").blocked_by("WouldLoseData");

    assert_eq!(strings(&blocker["paths"]), ["spec.legacy"]);
    assert_eq!(project.widgets.stored_versions(), ["v1"]);
}

#[test]
fn a_client_that_writes_during_a_trip_keeps_its_value_and_its_entry() {
    let (project, _webhook) = renamed_project(&Arc::new(AtomicBool::new(true)));
    let _staged = project.before(after(is_trip), |widgets| {
        (widgets.apply(
            "controller v1 status",
            "a",
            json!({"status": {"phase": "Ready"}}),
        ))
        .ok();
    });

    project.upgrade_to(&["v2"], "").done();

    assert_eq!(project.widgets.stored("a")["status"]["phase"], "Ready");
    assert_eq!(
        owners_of(&project.widgets.owners("v2", "a"), "/status/phase"),
        ["controller status"]
    );
}

#[test]
fn a_dry_run_writes_no_entry_and_names_what_it_cannot_follow() {
    let (definition, _webhook) = super::renaming(Arc::new(AtomicBool::new(true)));
    let project = Project::at(definition, &["v2", "v1"]);
    (project
        .widgets
        .apply("alice v1", "a", json!({"spec": {"legacy": "x"}})))
    .ok();

    let notice = project
        .upgrade_to(&["v2"], "--dry-run")
        .exits(0)
        .cause("NotChecked");

    assert_eq!(strings(&notice["paths"]), ["spec.legacy"]);
    assert_eq!(project.restow.count(Request::is_rewrite), 0);
    project.upgrade_to(&["v2"], "").blocked_by("WouldLoseData");
}
