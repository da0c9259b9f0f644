//! `restow restore --recreate`, for objects that own each other.

use crate::prelude::*;

/// The Widget `z` owns the Widget `m`, which owns the Gadget `a`. So each sorts before its owner.
struct Family {
    widgets: Arc<Kind>,
    gadgets: Kind,
    restow: Restow,
}

fn reference_to(kind: &Kind, name: &str) -> Value {
    let owner = kind.get("v2", name);
    json!({
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": name,
        "uid": owner["metadata"]["uid"],
    })
}

fn make(kind: &Kind, name: &str, owners: &[Value]) {
    let content = json!({"metadata": {"ownerReferences": owners}, "spec": {"color": "red"}});
    kind.apply("alice v2", name, content).ok();
    let status = json!({"status": {"phase": "Up"}});
    kind.apply("controller v2 status", name, status).ok();
}

impl Family {
    fn saved_on(plane: &Arc<ControlPlane>) -> Self {
        let names = json!({"kind": "Gadget", "plural": "gadgets"});
        let widgets = Arc::new(Definition::alike().install_on(plane));
        let gadgets = Definition::alike().edited(|crd| crd["spec"]["names"] = names);
        let gadgets = gadgets.install_on(plane);
        make(&widgets, "z", &[]);
        make(&widgets, "m", &[reference_to(&widgets, "z")]);
        make(&gadgets, "a", &[reference_to(&widgets, "m")]);
        let restow = restow(&widgets);
        for kind in [&*widgets, &gadgets] {
            kind.store_as("v2");
            restow.run(&migration(kind, "--backup saved")).done();
        }
        Self {
            widgets,
            gadgets,
            restow,
        }
    }

    fn deleted() -> Self {
        let family = Self::saved_on(&ControlPlane::shared());
        for (kind, name) in family.members() {
            kind.delete("v2", name).ok();
        }
        family
    }

    fn members(&self) -> [(&Kind, &str); 3] {
        [
            (&self.widgets, "z"),
            (&self.widgets, "m"),
            (&self.gadgets, "a"),
        ]
    }

    fn existing(&self) -> Vec<String> {
        let kinds = [&*self.widgets, &self.gadgets].into_iter();
        kinds.flat_map(|kind| kind.snapshot().into_keys()).collect()
    }

    #[track_caller]
    fn restore(&self, flags: &str) -> Outcome {
        let command = format!("restore saved --recreate --qps 0 -o json {flags}");
        self.restow.run(&command)
    }

    /// Each names its owner as that is now, and alice's apply still governs the reference.
    #[track_caller]
    fn assert_whole(&self) {
        for [(owners, owner), (kind, name)] in self.members().array_windows() {
            let object = kind.stored(name);
            let expected = json!([reference_to(owners, owner)]);
            assert_eq!(object["metadata"]["ownerReferences"], expected);
            assert_eq!(object["status"]["phase"], "Up");
            assert!(!kind.entries(name).concat().contains("restow"));
            let spec = json!({"spec": {"color": "red"}});
            let without = kind.apply("alice v2 dry-run", name, spec).ok();
            assert_eq!(without["metadata"].get("ownerReferences"), None);
        }
    }
}

#[test]
#[ignore = "needs kube-controller-manager"]
fn the_garbage_collector_keeps_recreated_dependents_until_their_owner_is_deleted_again() {
    let plane = ControlPlane::exclusive();
    let family = Family::saved_on(&plane);
    let (widgets, _collector) = (&family.widgets, plane.controller("garbagecollector"));
    let gone = reference_to(widgets, "m");
    widgets.delete("v2", "z").ok();
    until(|| family.existing().is_empty());

    family.restore("").done();

    // Once it has collected a later object, it has seen these.
    for kind in [&**widgets, &family.gadgets] {
        let content = json!({"metadata": {"ownerReferences": [gone]}});
        kind.apply("alice v2", "stray", content).ok();
    }
    until(|| !family.existing().contains(&"stray".to_owned()));
    family.assert_whole();
    widgets.delete("v2", "z").ok();
    until(|| family.existing().is_empty());
}

#[test]
fn owners_are_created_first_and_their_dependents_name_the_new_uid() {
    let family = Family::deleted();

    let _ = family.restore("--dry-run").exits(0);
    assert_eq!(family.existing(), NONE);
    family.restore("").done();

    family.assert_whole();
    let writes = family.restow.count(Request::is_rewrite);
    family.restow.run("restore saved").ok();
    family.restore("").done();
    assert_eq!(family.restow.count(Request::is_rewrite), writes);
}

#[test]
fn a_restore_that_was_killed_between_an_owner_and_its_dependent_is_finished_by_the_next() {
    // Each object has two patches after its create.
    for admitted in 0..4 {
        let family = Family::deleted();
        let turnstile = Turnstile::to(&family.widgets.plane.api, admitted);
        family.restow.connect_to(&turnstile.proxy.url);
        let mut running = family.restow.spawn("restore saved --recreate");
        until(|| turnstile.is_holding());
        running.process.kill();
        turnstile.doom_next(&[Fate::Drop]);
        turnstile.open();

        family.restore("").done();

        family.assert_whole();
    }
}

#[test]
fn a_create_whose_reply_is_lost_is_finished() {
    let family = Family::deleted();
    let creates = AtomicUsize::new(0);
    let proxy = Proxy::to(&family.widgets.plane.api, move |request| {
        let is_create = request.verb == "post" && !request.is_dry_run();
        match is_create && creates.fetch_add(1, Relaxed) == 0 {
            true => Fate::LoseReply,
            false => Fate::Forward,
        }
    });
    family.restow.connect_to(&proxy.url);

    family.restore("").done();

    family.assert_whole();
    assert_eq!(family.widgets.stored("z")["status"]["phase"], "Up");
}

#[test]
fn a_dependent_that_has_outlived_its_owner_names_the_new_one() {
    let family = Family::saved_on(&ControlPlane::shared());
    family.widgets.delete("v2", "m").ok();

    family.restore("").done();

    family.assert_whole();
}

#[test]
fn a_dependent_is_left_while_its_owner_is_gone_and_follows_one_that_was_restored_alone() {
    let family = Family::deleted();

    for flags in ["--object m", "--object m --dry-run", "--object m,a"] {
        let blocker = family.restore(flags).blocked_by("DeletedSinceBackup");
        assert_mentions(blocker, &["garbage collector"]);
        assert_eq!(family.existing(), NONE);
    }
    family.restore("--object z").done();
    let status = json!({"status": {"phase": "Down"}});
    (family.widgets.apply("controller v2 status", "z", status)).ok();
    family.restore("--object m,a").done();

    family.assert_whole();
}

#[test]
fn an_object_that_someone_made_anew_becomes_an_owner_only_when_that_is_asked_for() {
    let family = Family::deleted();
    let spec = json!({"spec": {"color": "blue"}});
    family.widgets.apply("bob v2", "z", spec).ok();

    family.restore("").blocked_by("DeletedSinceBackup");
    assert_eq!(family.existing(), ["z"]);
    family.restore("--object m,a --overwrite").done();

    family.assert_whole();
    assert_eq!(family.widgets.stored("z")["spec"]["color"], "blue");
}
