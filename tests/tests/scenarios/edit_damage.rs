//! A real write of `repair` or `restore` that does damage, though its dry run did none.

use crate::{
    owner_references::Child,
    prelude::*,
    restore::{Migrated, ready_to_restore},
};

const STRIP_ENTRY: &str = "/metadata/managedFields/0";

/// Removes this from the `nth` real write, counted from 1.
fn saboteur(nth: usize, pointer: &'static str) -> impl Fn(&Value) -> Admission + Send + Sync {
    let writes = AtomicUsize::new(0);
    move |request| match request["dryRun"] != true && writes.fetch_add(1, Relaxed) + 1 == nth {
        true => Admission::Patch(json!([{"op": "remove", "path": pointer}])),
        false => Admission::Allow,
    }
}

/// Loses the reply to the `nth` real write.
fn losing_reply(plane: &ControlPlane, nth: usize) -> Proxy {
    let writes = AtomicUsize::new(0);
    Proxy::to(&plane.api, move |request| {
        match request.is_rewrite() && writes.fetch_add(1, Relaxed) + 1 == nth {
            true => Fate::LoseReply,
            false => Fate::Forward,
        }
    })
}

/// A plane of its own, since a webhook on ConfigMaps stays until the next takes its place.
fn widgets_to_repair() -> Arc<Kind> {
    migrated_widgets(&ControlPlane::start(Setup::default()).unwrap())
}

fn repair(restow: &Restow, widgets: &Kind) -> Outcome {
    restow.run(&repairing(widgets, "--retire v1 --concurrency 1"))
}

#[test]
fn a_repair_puts_a_lost_entry_back_and_stops() {
    let (widgets, mut webhooks) = (widgets_to_repair(), Vec::new());
    for (nth, loses_reply) in [(1, false), (2, false), (1, true)] {
        let [first, second] = ["first", "second"].map(|name| Child::of(&widgets, name));
        let expected = [first.repaired(), second.read()];
        let admit = saboteur(nth, STRIP_ENTRY);
        webhooks.push(Webhook::admitting(&widgets.plane, &expected[0], admit));
        let proxy = losing_reply(&widgets.plane, usize::from(loses_reply));

        let blocker = repair(&restow(&widgets).via(&proxy), &widgets).blocked_by("EntriesDamaged");

        assert_mentions(blocker, &["were put back", "configmaps default/first"]);
        assert_eq!([first.read(), second.read()], expected, "write {nth}");
    }
}

#[test]
fn a_repair_that_loses_a_value_stops_and_says_how_to_read_it() {
    let (widgets, mut webhooks) = (widgets_to_repair(), Vec::new());
    for (nth, loses_reply) in [(1, false), (2, false), (1, true)] {
        let [first, second] = ["first", "second"].map(|name| Child::of(&widgets, name));
        let (repaired, untouched) = (first.repaired(), second.read());
        let admit = saboteur(nth, "/data/b");
        webhooks.push(Webhook::admitting(&widgets.plane, &repaired, admit));
        let proxy = losing_reply(&widgets.plane, usize::from(loses_reply));
        let restow = restow(&widgets).via(&proxy);

        let blocker = repair(&restow, &widgets).blocked_by("DataLost");

        let earlier = restow.script(commands_in(&blocker["remedy"])[0]).json();
        assert_eq!(earlier["items"][0]["data"], repaired["data"]);
        assert_eq!(first.read()["metadata"], repaired["metadata"]);
        assert_eq!(second.read(), untouched, "write {nth}");
    }
}

#[test]
fn a_repair_whose_reply_is_lost_is_finished_and_keeps_what_someone_wrote_meanwhile() {
    let plane = ControlPlane::exclusive();
    let widgets = migrated_widgets(&plane);
    let child = Child::of(&widgets, "child");
    let (expected, writes) = (child.repaired(), AtomicUsize::new(0));
    let (other, path) = (widgets.clone(), child.path.clone());
    let proxy = Proxy::to(&plane.api, move |request| {
        match request.is_rewrite().then(|| writes.fetch_add(1, Relaxed)) {
            Some(0) => return Fate::LoseReply,
            Some(1) => drop(
                other
                    .plane
                    .api
                    .merge(&path, &json!({"data": {"b": null}}))
                    .ok(),
            ),
            _ => {}
        }
        Fate::Forward
    });

    let report = repair(&restow(&widgets).via(&proxy), &widgets).done();

    assert_eq!(strings(&report["dependents"]), ["configmaps default/child"]);
    let now = child.read();
    assert_eq!(now["data"], json!({"a": "1"}));
    assert_eq!(
        now["metadata"]["managedFields"],
        json!([expected["metadata"]["managedFields"][0]])
    );
}

#[test]
fn a_repair_that_the_first_release_left_half_done_is_finished() {
    let plane = ControlPlane::exclusive();
    let widgets = migrated_widgets(&plane);
    let child = Child::of(&widgets, "child");
    let expected = child.repaired();
    let mut metadata = expected["metadata"].clone();
    let mut owner = metadata["managedFields"][0].clone();
    let lent = json!({"f:metadata": owner["fieldsV1"]["f:metadata"]});
    owner["fieldsV1"] = json!({});
    let mut record = owner.clone();
    record["manager"] = json!("restow-repair");
    record["fieldsV1"] =
        json!({"f:metadata": {"f:restow.dev/loans": {format!("f:{owner}"): lent}}});
    metadata["managedFields"]
        .as_array_mut()
        .unwrap()
        .push(record);
    let path = format!("{}?fieldManager=restow", child.path);
    plane.api.merge(&path, &json!({"metadata": metadata})).ok();
    assert_ne!(child.read(), expected);

    repair(&restow(&widgets), &widgets).done();

    assert_eq!(child.read(), expected);
}

fn restore_one_by_one(migrated: &Migrated) -> Outcome {
    migrated.restore("--concurrency 1")
}

#[test]
fn a_restore_puts_a_lost_entry_back_and_stops_and_the_next_one_goes_on() {
    // The webhook does not see the write of the status.
    for (nth, lost_reply) in [(1, 0), (2, 0), (1, 1)] {
        let migrated = ready_to_restore();
        let widgets = &migrated.widgets;
        let mut untouched = widgets.snapshot();
        let _webhook = Webhook::admission(widgets, "a", saboteur(nth, STRIP_ENTRY));
        let proxy = losing_reply(&widgets.plane, lost_reply);
        migrated.restow.connect_to(&proxy.url);

        let outcome = restore_one_by_one(&migrated);

        assert_mentions(&outcome.stderr, &["entries of default/a"]);
        assert_mentions(outcome.blocked_by("EntriesDamaged"), &["were put back"]);
        let owners = widgets.owners("v1", "a");
        assert_eq!(owners_of(&owners, "/spec/color"), ["alice"]);
        untouched.insert("a".to_owned(), widgets.snapshot()["a"].clone());
        assert_eq!(widgets.snapshot(), untouched, "write {nth}");
        restore_one_by_one(&migrated).done();
        assert_eq!(migrated.as_before().len(), 4);
    }
}

#[test]
fn a_restore_that_loses_a_value_stops() {
    for (nth, pointer) in [(1, "/spec/color"), (1, "/spec/note"), (2, "/spec/color")] {
        let migrated = ready_to_restore();
        let widgets = &migrated.widgets;
        let mut untouched = widgets.snapshot();
        let _webhook = Webhook::admission(widgets, "a", saboteur(nth, pointer));

        let blocker = restore_one_by_one(&migrated).blocked_by("DataLost");

        assert_eq!(blocker["paths"], json!([pointer[1..].replace('/', ".")]));
        untouched.insert("a".to_owned(), widgets.snapshot()["a"].clone());
        assert_eq!(widgets.snapshot(), untouched, "write {nth}");
        restore_one_by_one(&migrated).done();
        assert_eq!(migrated.as_before().len(), 4);
    }
}

#[test]
fn a_restore_is_finished_whichever_reply_is_lost() {
    for nth in 1..=3 {
        let migrated = ready_to_restore();
        let proxy = losing_reply(&migrated.widgets.plane, nth);
        migrated.restow.connect_to(&proxy.url);

        let report = migrated.restore("--object a").done();

        assert_eq!(strings(&report["restored"]), ["default/a"], "write {nth}");
        assert_eq!(migrated.as_before(), ["a"]);
    }
}

/// Its `spec.note` is lost in a migration, and v1 is stored again.
fn saved_and_rolled_back(make: impl Fn(&Kind)) -> (Kind, Restow, Value) {
    let widgets = Definition::between(json!({"note": text()}), json!({})).install();
    make(&widgets);
    let (restow, original) = (restow(&widgets), widgets.stored("a"));
    widgets.store_as("v2");
    let flags = "--retire v1 --allow-loss spec.note --backup saved";
    restow.run(&migration(&widgets, flags)).done();
    widgets.store_as("v1");
    (widgets, restow, original)
}

#[test]
fn a_large_object_is_restored_unless_the_record_of_its_owners_would_take_it_past_etcds_limit() {
    let (widgets, restow, original) = saved_and_rolled_back(|widgets| {
        let limits = Value::from_iter((0..3000).map(|n| (format!("key{n}"), "")));
        let spec = json!({"limits": limits, "note": "x".repeat((3 << 19) - 100_000)});
        widgets.apply("alice v1", "a", json!({"spec": spec})).ok();
    });
    restow.run("restore saved").ok();
    assert!(widgets.stored("a")["spec"] == original["spec"]);
    (widgets.update("bob v1", "a", json!({"spec": {"limits": null}}))).ok();
    let before = widgets.snapshot();

    let blocker = (restow.run("restore saved --overwrite -o json")).blocked_by("Denied");

    assert_mentions(blocker, &["too large"]);
    assert!(widgets.snapshot() == before);
}

#[test]
fn a_restore_that_is_killed_merges_no_managers_of_an_object_that_has_many() {
    for managers in [9, 10] {
        let (widgets, restow, original) = saved_and_rolled_back(|widgets| {
            (widgets.apply("alice v1", "a", json!({"spec": {"note": "x"}}))).ok();
            let status = json!({"status": {"phase": "Up"}});
            widgets.apply("controller v1 status", "a", status).ok();
            for n in 0..managers {
                let limit = json!({"spec": {"limits": {format!("key{n}"): "1"}}});
                widgets.update(&format!("m{n} v1"), "a", limit).ok();
            }
        });
        let status = json!({"status": {"phase": "Down"}});
        widgets.apply("controller v1 status", "a", status).ok();
        let turnstile = Turnstile::to(&widgets.plane.api, 2);
        restow.connect_to(&turnstile.proxy.url);
        let mut running = restow.spawn("restore saved --overwrite");
        until(|| turnstile.is_holding());
        running.process.kill();
        turnstile.doom_next(&[Fate::Drop]);
        turnstile.open();

        // Any run can finish it, with no backup at hand.
        migrate(&widgets, "--managed-fields keep").done();

        let now = widgets.stored("a");
        for part in ["/spec", "/status", "/metadata/managedFields"] {
            assert_eq!(now.pointer(part), original.pointer(part), "{managers}");
        }
    }
}
