//! Objects whose `ownerReferences` name a version that goes.

use crate::{check_versions::reader, prelude::*};

/// A ConfigMap that is deleted when this is dropped, since the control plane is used again.
pub struct Child<'k> {
    widgets: &'k Kind,
    pub path: String,
}

fn owned_by(widgets: &Kind, version: &str) -> Value {
    let uid = widgets.stored("w0000")["metadata"]["uid"].take();
    json!([
        {"apiVersion": widgets.api_version(version), "kind": "Widget", "name": "w0000", "uid": uid, "controller": true},
    ])
}

impl<'k> Child<'k> {
    /// A controller applies its reference through v1, and bob adds a value.
    pub fn of(widgets: &'k Kind, name: &str) -> Self {
        let (api, path) = (
            &widgets.plane.api,
            format!("/api/v1/namespaces/default/configmaps/{name}"),
        );
        let metadata = json!({"name": name, "ownerReferences": owned_by(widgets, "v1")});
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": metadata,
            "data": {"a": "1"},
        });
        api.apply(&format!("{path}?fieldManager=controller"), &manifest)
            .ok();
        api.merge(
            &format!("{path}?fieldManager=bob"),
            &json!({"data": {"b": "2"}}),
        )
        .ok();
        Self { widgets, path }
    }

    /// Without its `resourceVersion`.
    pub fn read(&self) -> Value {
        let mut object = self.widgets.plane.api.get(&self.path).ok();
        object["metadata"]["resourceVersion"].take();
        object
    }

    /// What a repair must make of it.
    pub fn repaired(&self) -> Value {
        let mut object = self.read();
        object["metadata"]["ownerReferences"] = owned_by(self.widgets, "v2");
        object
    }
}

impl Drop for Child<'_> {
    fn drop(&mut self) {
        let _ = self.widgets.plane.api.delete(&self.path);
    }
}

fn remove_v1(restow: &Restow, widgets: &Kind, flags: &str) -> Outcome {
    restow.run(&searching(&format!("{} --remove v1 {flags}", widgets.name)))
}

#[test]
fn a_reference_is_a_problem_until_a_repair_that_changes_nothing_else() {
    let plane = ControlPlane::exclusive();
    let widgets = migrated_widgets(&plane);
    let (child, restow) = (Child::of(&widgets, "child"), restow(&widgets));
    let (before, expected) = (child.read(), child.repaired());

    let problem = remove_v1(&restow, &widgets, "").blocked_by("StillReferenced");
    assert_eq!(strings(&problem["objects"]), ["configmaps default/child"]);
    remove_v1(&restow, &widgets, "--shallow").done();
    restow.run(&repairing(&widgets, "")).done();
    restow
        .run(&repairing(&widgets, "--retire v1 --dry-run"))
        .done();
    assert_eq!(child.read(), before);

    let repair = commands_in(&problem["remedy"])[0].to_owned() + " --backup saved";
    restow.script(&repair).ok();

    assert_eq!(child.read(), expected);
    assert_mentions(
        restow.script("cat saved/configmaps/default/child/*").ok(),
        &[&widgets.api_version("v1")],
    );
    remove_v1(&restow, &widgets, "--deep").done();
    assert_eq!(
        restow.run(&repairing(&widgets, "--retire v1")).done()["dependents"],
        json!([])
    );
}

#[test]
#[ignore = "needs kube-controller-manager"]
fn the_garbage_collector_deletes_a_repaired_child_and_no_other() {
    let plane = ControlPlane::exclusive();
    let widgets = migrated_widgets(&plane);
    let (repaired, restow) = (Child::of(&widgets, "repaired"), restow(&widgets));
    widgets.remove("v1").ok();
    let problem = restow
        .run(&searching(&widgets.name))
        .blocked_by("StillReferenced");
    carry_out(&restow, commands_in(&problem["remedy"])[0]).ok();
    let stranded = Child::of(&widgets, "stranded");
    let _collector = plane.controller("garbagecollector");

    widgets.delete("v2", "w0000").ok();

    until(|| plane.api.get(&repaired.path).code == 404);
    assert!(plane.api.get(&stranded.path).is_ok());
}

#[test]
fn a_repair_that_is_cut_off_between_its_patches_is_finished_by_the_next() {
    let plane = ControlPlane::exclusive();
    let widgets = migrated_widgets(&plane);
    let child = Child::of(&widgets, "child");
    let (expected, writes) = (child.repaired(), AtomicUsize::new(0));
    let proxy = Proxy::to(&plane.api, move |request| {
        let is_write = request.is_patch() && !request.is_dry_run();
        if is_write && writes.fetch_add(1, Relaxed) > 0 {
            Fate::Drop
        } else {
            Fate::Forward
        }
    });

    restow(&widgets)
        .via(&proxy)
        .run(&repairing(&widgets, "--retire v1"))
        .blocked_by("EntriesDamaged");
    assert_ne!(child.read(), expected);
    restow(&widgets)
        .run(&repairing(&widgets, "--retire v1"))
        .done();

    assert_eq!(child.read(), expected);
}

#[test]
fn a_repair_writes_no_dependent_that_would_lose_a_value() {
    let plane = ControlPlane::exclusive();
    let widgets = migrated_widgets(&plane);
    let (unmigrated, mutated) = (
        widgets_with_data_at_risk(&plane),
        Definition::alike().install_on(&plane),
    );
    mutated.make_usual("v1", "a");
    let _mutator = Webhook::admission(&mutated, "a", |_| {
        Admission::Patch(json!([{"op": "remove", "path": "/spec/color"}]))
    });
    for kind in [&unmigrated, &mutated] {
        kind.tamper("a", |object| {
            object["metadata"]["ownerReferences"] = owned_by(&widgets, "v1")
        });
    }
    let before = [unmigrated.snapshot(), mutated.snapshot()];

    let report = restow(&widgets)
        .run(&repairing(&widgets, "--retire v1"))
        .exits(1)
        .report();

    assert_eq!([unmigrated.snapshot(), mutated.snapshot()], before);
    assert_eq!(reasons(&report["blockers"]), ["WouldLoseData"; 2]);
}

#[test]
fn without_the_right_to_search_only_a_deep_check_cannot_tell() {
    let plane = ControlPlane::exclusive();
    let widgets = migrated_widgets(&plane);
    let (_child, reader) = (Child::of(&widgets, "child"), reader(&widgets));

    let by_default = remove_v1(&reader, &widgets, "").exits(0).json();
    let deep = remove_v1(&reader, &widgets, "--deep").exits(2).json();

    for unsearched in [&by_default["notices"][0], &deep["notChecked"][0]] {
        assert!(
            strings(&unsearched["objects"]).contains(&"configmaps"),
            "{unsearched}"
        );
    }
    assert_mentions(
        reader
            .run(&repairing(&widgets, "--retire v1"))
            .exits(2)
            .stderr,
        &["no rights"],
    );
    let role: Value = serde_saphyr::from_str(
        &reader
            .run(&format!("rbac {} --read-only --references", widgets.group))
            .ok(),
    )
    .unwrap();
    let user = plane.guest();
    let (urls, mut rules): (Vec<_>, Vec<_>) = role["rules"]
        .as_array()
        .unwrap()
        .iter()
        .cloned()
        .partition(|rule| rule["nonResourceURLs"].is_array());
    rules.splice(0..0, urls);
    plane.grant(&user, &rules);
    let allowed = remove_v1(&restow_as(&plane, user), &widgets, "--deep")
        .exits(1)
        .json();
    assert_eq!(
        [&allowed["notices"], &allowed["notChecked"]],
        [&json!([]); 2]
    );
}
