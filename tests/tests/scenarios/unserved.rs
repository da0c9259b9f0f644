//! Objects that are stored in a version which is not served, so that no read shows their values.

use crate::{
    prelude::*,
    upgrade::{Project, is_crd_edit, staging::is_trim},
};

/// `safe` holds nothing that v2 lacks. `hidden` holds `spec.legacy`, which no entry names.
fn with_an_unowned_value(widgets: &Kind) {
    for name in ["safe", "hidden"] {
        let spec = json!({"spec": {"color": "red"}});
        widgets.apply("alice v1", name, spec).ok();
    }
    widgets.tamper("hidden", |object| {
        object["spec"]["legacy"] = json!("hunter2")
    });
}

fn shrinking() -> Definition {
    Definition::between(json!({"legacy": text()}), json!({}))
}

fn unserved_widgets(definition: Definition, fill: impl Fn(&Kind)) -> Arc<Kind> {
    let widgets = definition.install_on(&ControlPlane::shared());
    fill(&widgets);
    widgets.store_as("v2");
    widgets.serve("v1", false);
    Arc::new(widgets)
}

fn repair(widgets: &Kind, flags: &str) -> Outcome {
    restow(widgets).run(&repairing(widgets, &format!("--settle 0s {flags}")))
}

#[test]
fn a_migration_blocks_and_the_repair_that_it_names_finds_a_value_without_an_owner() {
    let widgets = unserved_widgets(shrinking(), with_an_unowned_value);
    let (spec, objects) = (widgets.crd()["spec"].take(), widgets.snapshot());

    let blocker = migrate(&widgets, "").blocked_by("WouldLoseData");

    assert_eq!(widgets.snapshot(), objects);
    let command = commands_in(&blocker["remedy"])[0];
    let seen = carry_out(&restow(&widgets), &format!("{command} -o json"));
    let seen = seen.blocked_by("WouldLoseData");
    assert_eq!(strings(&seen["objects"]), ["default/hidden"]);
    widgets.assert_held_in("v1", &["hidden"]);
    assert_eq!(widgets.crd()["spec"], spec);

    repair(&widgets, "--allow-loss spec.legacy").done();
    widgets.assert_migrated_to("v2");
    assert_eq!(widgets.crd()["spec"], spec);
}

/// The webhook renames `status.phase`, and keeps only two items of `spec.hosts`.
fn cut_short() -> (Definition, Webhook) {
    let webhook = Webhook::conversion(|object, _| {
        if let Some(Value::Array(hosts)) = object.pointer_mut("/spec/hosts") {
            hosts.truncate(2);
        }
        if let Some(Value::Object(status)) = object.get_mut("status") {
            let renamed = [("phase", "state"), ("state", "phase")];
            let moved = renamed.map(|(old, new)| Some((new.to_owned(), status.remove(old)?)));
            status.extend(moved.into_iter().flatten());
        }
        Ok(())
    });
    let hosts = json!({"hosts": list(text())});
    let definition = Definition::empty()
        .version_with_status("v1", hosts.clone(), json!({"phase": text()}))
        .version_with_status("v2", hosts, json!({"state": text()}));
    (definition.converted_by(&webhook), webhook)
}

fn with_hosts(widgets: &Kind) {
    for (name, hosts) in [("short", json!(["a"])), ("long", json!(["a", "b", "c"]))] {
        let (spec, status) = (json!({"hosts": hosts}), json!({"phase": "Ready"}));
        widgets.apply("alice v1", name, json!({"spec": spec})).ok();
        widgets
            .apply("bob v1 status", name, json!({"status": status}))
            .ok();
    }
}

#[test]
fn behind_a_webhook_every_object_waits_for_a_repair_or_for_the_users_word() {
    let (definition, _webhook) = cut_short();
    let widgets = unserved_widgets(definition, with_hosts);
    let spec = widgets.crd()["spec"].take();

    let blocker = migrate(&widgets, "").blocked_by("WouldLoseData");
    widgets.assert_held_in("v1", &["long", "short"]);
    let seen = repair(&widgets, "").blocked_by("WouldLoseData");

    assert_eq!(strings(&seen["paths"]), ["spec.hosts[]"]);
    widgets.assert_held_in("v1", &["long"]);
    assert_eq!(widgets.crd()["spec"], spec);
    let owners = widgets.owners("v2", "short");
    assert_eq!(owners_of(&owners, "/status/state"), ["bob status"]);
    migrate(&widgets, commands_in(&blocker["remedy"])[1]).done();
    widgets.assert_migrated_to("v2");
}

#[test]
fn where_the_schemas_rule_out_a_loss_nothing_needs_to_be_served() {
    let widgets = unserved_widgets(Definition::alike(), |widgets| widgets.make_many("v1", 2));

    assert_eq!(reasons(&migrate(&widgets, "").done()["notices"]), NONE);

    widgets.assert_migrated_to("v2");
}

#[test]
fn the_version_takes_no_write_while_it_is_served_and_a_killed_repair_is_taken_back() {
    let widgets = unserved_widgets(shrinking(), |widgets| widgets.make_many("v1", 1));
    let spec = widgets.crd()["spec"].take();
    let is_cut_off = AtomicBool::new(false);
    let proxy = Proxy::to(&widgets.plane.api, move |request| {
        is_cut_off.fetch_or(is_trim(request), Relaxed);
        match is_cut_off.load(Relaxed) && request.is_trim() {
            true => Fate::Drop,
            false => Fate::Forward,
        }
    });
    let cut_off = restow(&widgets).via(&proxy);

    let _ = cut_off
        .run(&repairing(&widgets, "--settle 0s --patience 1s"))
        .exits(1);

    widgets.get("v1", "w0000");
    let write = widgets.update("bob v1", "w0000", json!({"spec": {"legacy": "x"}}));
    assert_mentions(&write.body["message"], &["served only to be read"]);
    restow(&widgets)
        .run(&format!("reopen {}", widgets.name))
        .ok();
    assert_eq!(widgets.crd()["spec"], spec);
}

fn project_with_v1_unserved(definition: Definition, fill: impl Fn(&Kind)) -> Project {
    let project = Project::at(definition, &["v1"]);
    fill(&project.widgets);
    let mut between = project.release(&["v1", "v2"]);
    between["spec"]["versions"][0]["served"] = json!(false);
    project.helm_applies(&between).ok();
    until(|| project.widgets.list("v1").code == 404);
    project
}

#[test]
fn an_upgrade_serves_the_version_to_check_it_and_saves_what_it_may_drop() {
    let project = project_with_v1_unserved(shrinking(), with_an_unowned_value);
    let before = project.definition();

    let planned = project.upgrade_to(&["v2"], "--dry-run").exits(0);
    assert_mentions(planned.cause("NotChecked"), &["v1, which is not served"]);
    assert_eq!(
        project
            .restow
            .count(|it| is_crd_edit(it) && !it.uri.contains("dryRun")),
        0
    );
    let blocker = project.upgrade_to(&["v2"], "").blocked_by("WouldLoseData");

    assert_eq!(strings(&blocker["objects"]), ["default/hidden"]);
    assert_eq!(project.definition(), before);
    project
        .upgrade_to(&["v2"], "--allow-loss spec.legacy --backup saved")
        .done();
    project.assert_at(&["v2"]);
    project.restow.script("grep -r hunter2 saved").ok();
}

#[test]
fn an_upgrade_behind_a_webhook_checks_the_version_and_leaves_it_unserved_for_the_installer() {
    let (definition, _webhook) = cut_short();
    let project = project_with_v1_unserved(definition, with_hosts);

    let blocker = project.upgrade_to(&["v2"], "").blocked_by("WouldLoseData");
    assert_eq!(strings(&blocker["objects"]), ["default/long"]);
    project.widgets.delete("v2", "long").ok();
    project.upgrade_to(&["v2"], "--prepare").done();

    assert_eq!(
        project.widgets.crd()["spec"]["versions"][0]["served"],
        false
    );
    project.helm_applies(&project.release(&["v2"])).ok();
    project.assert_at(&["v2"]);
}
