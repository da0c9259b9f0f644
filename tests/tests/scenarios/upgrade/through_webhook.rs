//! Upgrades of CRDs whose versions a webhook converts.

use restow_tests::reshape::{Conversion, Section, merge, rename_in_spec};

use super::{Project, is_crd_edit, release_of, steps};
use crate::prelude::*;

/// Each version has another name for the colour. `legacy` is lost on the way out of v1.
pub fn renaming(knows_v2: Arc<AtomicBool>) -> (Definition, Webhook) {
    let names = [("v1", "colour"), ("v2", "color"), ("v3", "hue")];
    let webhook = Webhook::conversion(move |object, to| {
        if to == "v2" && !knows_v2.load(Relaxed) {
            return Err("no kind Widget is registered for v2".to_owned());
        }
        let (_, name) = names.iter().find(|(version, _)| *version == to).unwrap();
        for (_, other) in names.iter().filter(|(_, other)| other != name) {
            rename_in_spec(object, "v2", other, name);
        }
        object["spec"]
            .as_object_mut()
            .map(|spec| spec.remove("legacy"));
        Ok(())
    });
    let definition = Definition::empty()
        .version(
            "v1",
            json!({"colour": text(), "size": integer(), "legacy": text()}),
        )
        .version("v2", json!({"color": text(), "size": integer()}))
        .version("v3", json!({"hue": text(), "size": integer()}));
    (definition.converted_by(&webhook), webhook)
}

pub fn renamed_project(knows_v2: &Arc<AtomicBool>) -> (Project, Webhook) {
    let (definition, webhook) = renaming(knows_v2.clone());
    let project = Project::at(definition, &["v1"]);
    project
        .widgets
        .apply("alice v1", "a", json!({"spec": {"colour": "red"}}))
        .ok();
    project
        .widgets
        .update("bob v1", "a", json!({"spec": {"size": 3}}))
        .ok();
    (project, webhook)
}

fn yes() -> Arc<AtomicBool> {
    Arc::new(AtomicBool::new(true))
}

#[test]
fn a_skipped_release_and_a_rollback_keep_every_value_and_owner() {
    let (project, _webhook) = renamed_project(&yes());
    let crd_owners = project.crd_owners();

    for (version, name) in [("v3", "hue"), ("v1", "colour")] {
        let report = project.upgrade_to(&[version], "").done();

        assert_eq!(steps(&report), ["Try", "Store", "Migrate", "Install"]);
        project.assert_at(&[version]);
        assert_eq!(
            project.widgets.stored("a")["spec"],
            json!({name: "red", "size": 3})
        );
        let owners = project.widgets.owners(version, "a");
        assert_eq!(owners_of(&owners, &format!("/spec/{name}")), ["alice"]);
        assert_eq!(owners_of(&owners, "/spec/size"), ["bob"]);
        assert_eq!(project.crd_owners(), crd_owners);
    }
}

#[test]
fn the_running_webhook_converts_for_a_release_that_has_none() {
    let (project, webhook) = renamed_project(&yes());
    let mut release = project.release(&["v2"]);
    release["spec"]
        .as_object_mut()
        .unwrap()
        .remove("conversion");

    project.upgrade(&release, "").done();

    webhook.stop();
    assert_eq!(project.widgets.get("v2", "a")["spec"]["color"], "red");
    assert_eq!(
        project.widgets.crd()["spec"]["conversion"],
        json!({"strategy": "None"})
    );
    project.helm_applies(&release).ok();
}

#[test]
fn a_value_that_the_webhook_drops_is_found_before_storage_moves() {
    let (project, _webhook) = renamed_project(&yes());
    // Nobody owns it, and another field holds the same text.
    project
        .widgets
        .apply("alice v1", "relic", json!({"spec": {"colour": "same"}}))
        .ok();
    project
        .widgets
        .tamper("relic", |object| object["spec"]["legacy"] = json!("same"));
    // The server stores it in its own spelling, as any write of a trial would.
    project.widgets.update("bob v1", "relic", json!({})).ok();
    let before = (project.definition(), project.widgets.snapshot());

    let blocker = project.upgrade_to(&["v2"], "").blocked_by("WouldLoseData");

    assert_eq!(
        (strings(&blocker["objects"]), strings(&blocker["paths"])),
        (vec!["default/relic"], vec!["spec.legacy"])
    );
    assert_eq!((project.definition(), project.widgets.snapshot()), before);
    assert_eq!(project.widgets.stored_versions(), ["v1"]);
    project
        .upgrade_to(&["v2"], "--allow-loss spec.legacy")
        .done();
    project.assert_at(&["v2"]);
}

#[test]
fn a_webhook_that_does_not_know_the_version_leaves_the_crd_as_it_was() {
    let knows_v2 = Arc::new(AtomicBool::new(false));
    let (project, _webhook) = renamed_project(&knows_v2);
    let before = project.definition();

    let blocker = project.upgrade_to(&["v2"], "").blocked_by("WebhookFailed");

    assert_mentions(
        &blocker,
        &["The controller comes first", "no kind Widget is registered"],
    );
    assert_eq!(
        (project.definition(), project.widgets.stored_versions()),
        (before, vec!["v1".into()])
    );
    knows_v2.store(true, Relaxed);
    project.upgrade_to(&["v2"], "").done();
    project.assert_at(&["v2"]);
}

#[test]
fn the_first_webhook_of_a_crd_comes_with_the_trial_and_goes_with_it() {
    let (definition, webhook) = renaming(yes());
    let plane = ControlPlane::shared();
    let mut all = definition.manifest(&plane);
    let release = release_of(&all, &["v1", "v2"]);
    all["spec"].as_object_mut().unwrap().remove("conversion");
    let project = Project::of(&plane, all, &["v1"]);
    project
        .widgets
        .apply("alice v1", "a", json!({"spec": {"colour": "red"}}))
        .ok();
    let before = project.definition();

    webhook.stop();
    project
        .upgrade(&release, "--patience 1s")
        .blocked_by("WebhookFailed");
    assert_eq!(project.definition(), before);

    webhook.start();
    project.upgrade(&release, "").done();
    assert_eq!(project.widgets.stored("a")["spec"], json!({"color": "red"}));
    project
        .widgets
        .apply("alice v1", "a", json!({"spec": {"colour": "blue"}}))
        .ok();
    project.helm_applies(&release).ok();
}

#[test]
fn a_version_that_a_client_wrote_during_its_trial_stays() {
    let (project, _webhook) = renamed_project(&yes());
    let widgets = project.widgets.clone();
    widgets
        .apply("alice v1", "relic", json!({"spec": {"legacy": "x"}}))
        .ok();
    let is_trial_probe =
        |request: &Request| request.is_patch() && request.uri.contains("restow-probe");
    let proxy = Proxy::before(&project.widgets.plane.api, 1, is_trial_probe, move || {
        widgets
            .apply("carol v2", "early", json!({"spec": {"color": "red"}}))
            .ok();
    });
    project.restow.connect_to(&proxy.url);

    let _ = project.upgrade_to(&["v2"], "").exits(1).cause("StillNamed");

    project
        .widgets
        .apply("carol v2", "early", json!({"spec": {"color": "blue"}}))
        .ok();
    assert_eq!(project.widgets.stored_versions(), ["v1"]);
}

#[test]
fn a_reverted_bridge_stops_it_and_names_the_manager() {
    let is_probe: fn(&Request) -> bool = |request| request.uri.contains("restow-probe");
    // Once v2 has been stored, the server lets nobody take it away.
    for (moment, reverted_to) in [
        (is_probe, &["v1"][..]),
        (Request::is_rewrite, &["v2", "v1"]),
    ] {
        let (project, _webhook) = renamed_project(&yes());
        project
            .widgets
            .copy("a", (0..3).map(|number| format!("b{number}")), |_, json| {
                json.to_owned()
            });
        let (widgets, wanted) = (project.widgets.clone(), project.release(reverted_to));
        let proxy = Proxy::before(&project.widgets.plane.api, 1, moment, move || {
            let path = widgets.crd_path() + "?fieldManager=argocd-controller&force=true";
            widgets.plane.api.apply(&path, &wanted).ok();
        });
        project.restow.connect_to(&proxy.url);

        let blocker = project.upgrade_to(&["v2"], "").blocked_by("CrdReverted");

        assert_eq!(strings(&blocker["managers"]), ["argocd-controller"]);
        let crd = project.widgets.crd();
        assert_eq!(
            crd["spec"]["versions"],
            project.release(reverted_to)["spec"]["versions"]
        );
        assert!(!crd["metadata"].to_string().contains("restow"), "{crd}");
        assert_eq!(
            project
                .restow
                .count(|request| request.is_trim() && !is_crd_edit(request)),
            0
        );
    }
}

#[test]
fn values_that_become_one_are_found_before_storage_moves() {
    let webhook = Webhook::conversion(|object, to| {
        let spec = object["spec"].as_object_mut().unwrap();
        if to == "v2" {
            let host = spec
                .remove("url")
                .map(|url| json!(url.as_str().unwrap().split('/').next()));
            let is_fast = spec.remove("speed").map(|speed| json!(speed != "Slow"));
            spec.extend(host.map(|host| ("host".to_owned(), host)));
            spec.extend(is_fast.map(|is_fast| ("fast".to_owned(), is_fast)));
        } else {
            let speed = spec
                .remove("fast")
                .map(|fast| json!(if fast == true { "Fast" } else { "Slow" }));
            let url = spec.remove("host");
            spec.extend(url.map(|url| ("url".to_owned(), url)));
            spec.extend(speed.map(|speed| ("speed".to_owned(), speed)));
        }
        Ok(())
    });
    let definition = Definition::empty()
        .version(
            "v1",
            json!({"url": text(), "speed": choice(&["Slow", "Fast", "Turbo"])}),
        )
        .version("v2", json!({"host": text(), "fast": boolean()}));
    let project = Project::at(definition.converted_by(&webhook), &["v1"]);
    for (name, spec) in [
        ("a-whole", json!({"url": "example", "speed": "Slow"})),
        ("cut", json!({"url": "example/path"})),
        ("merged", json!({"speed": "Turbo"})),
    ] {
        project
            .widgets
            .apply("alice v1", name, json!({"spec": spec}))
            .ok();
    }

    let report = project.upgrade_to(&["v2"], "").exits(1).report();

    let blockers = report["blockers"].as_array().unwrap().iter();
    let objects = blockers.flat_map(|blocker| strings(&blocker["objects"]));
    assert_same(
        Vec::from_iter(objects),
        vec!["default/cut", "default/merged"],
        "the blocked objects",
    );
    assert_eq!(project.widgets.stored_versions(), ["v1"]);
}

#[test]
fn all_that_real_webhooks_do_to_values_raises_no_false_alarm() {
    for noisy in [false, true] {
        let conversion = Conversion {
            noisy,
            ..Conversion::everything()
        };
        let webhook = conversion.webhook();
        let project = Project::at(conversion.definition(&webhook), &["v1"]);
        for number in 0..3 {
            let mut content = json!({"spec": {"id": "x"}, "status": {}});
            for (section, change) in &conversion.changes {
                let part = if *section == Section::Spec {
                    "spec"
                } else {
                    "status"
                };
                (change.sample)(number)
                    .iter()
                    .for_each(|piece| merge(&mut content[part], piece));
            }
            for writer in ["alice v1", "controller v1 status"] {
                project
                    .widgets
                    .apply(writer, &format!("o{number}"), content.clone())
                    .ok();
            }
        }

        let report = project.upgrade_to(&["v2"], "").done();

        assert!(
            !reasons(&report["notices"]).contains(&"NotChecked"),
            "{report}"
        );
        project.assert_at(&["v2"]);
    }
}
