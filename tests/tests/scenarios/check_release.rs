//! `restow check -f` and `restow migrate -f`, which read an upcoming release.

use restow_tests::reshape::Conversion;
use rustix::process::Signal;

use crate::{prelude::*, webhook_ownership::reshaped};

const SPEC: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";

/// A user whose `next.json` holds these documents.
fn holding(kind: &Kind, documents: &[Value]) -> Restow {
    let restow = restow(kind);
    restow.write(
        "next.json",
        Vec::from_iter(documents.iter().map(Value::to_string)).join("\n"),
    );
    restow
}

#[track_caller]
fn check_release(kind: &Kind, documents: &[Value], flags: &str) -> Outcome {
    holding(kind, documents).run(&checking(&format!("-f next.json {flags}")))
}

fn migrated_widgets(count: usize) -> Arc<Kind> {
    let widgets = due_widgets(count);
    migrate(&widgets, "").done();
    widgets
}

#[test]
fn a_dropped_version_is_reported_with_its_managers_and_migrate_retires_it() {
    let widgets = Definition::between(json!({"legacy": text()}), json!({})).install();
    widgets.make_many("v1", 2);
    widgets.store_as("v2");
    let restow = holding(&widgets, &[widgets.released(&["v2"])]);
    let changed = widgets.stored("w0000")["metadata"]["managedFields"][0]["time"].take();

    let report = restow
        .script(&format!("cat next.json | restow {}", checking("-f -")))
        .exits(1)
        .report();

    assert_eq!(reasons(&report["problems"]), ["StillStored", "StillNamed"]);
    let writer =
        ["manager", "version", "objects", "lastWrite"].map(|key| &report["writers"][0][key]);
    assert_eq!(json!(writer), json!(["alice", "v1", 2, changed]));
    carry_out(&restow, "restow migrate -f next.json").ok();
    widgets.assert_migrated_to("v2");
    restow.run(&checking("-f next.json")).done();
    restow
        .script("kubectl apply --server-side --force-conflicts -f next.json")
        .ok();
}

#[test]
fn a_version_that_stops_being_served_counts_like_a_dropped_one() {
    let widgets = due_widgets(1);
    let mut crd = widgets.released(&["v1", "v2"]);
    check_release(&widgets, &[crd.clone()], "").done();

    crd["spec"]["versions"][0]["served"] = json!(false);

    assert_eq!(
        reasons(&check_release(&widgets, &[crd], "").exits(1).report()["problems"]),
        ["StillStored", "StillNamed"]
    );
}

#[test]
fn values_that_a_new_schema_would_drop_and_fields_that_it_requires_are_found() {
    let widgets = migrated_widgets(2);
    widgets
        .update(
            "carol v2",
            "w0001",
            json!({"spec": {"replicas": 2, "size": null}}),
        )
        .ok();
    let mut crd = widgets.released(&["v2"]);
    let spec = crd.pointer_mut(SPEC).unwrap();
    spec["properties"]
        .as_object_mut()
        .unwrap()
        .remove("replicas");
    spec["required"] = json!(["color", "size"]);

    let outcome = check_release(&widgets, &[crd.clone()], "").exits(1);

    for (reason, path) in [
        ("WouldLoseData", "spec.replicas"),
        ("MissingRequired", "spec.size"),
    ] {
        let problem = outcome.cause(reason);
        assert_eq!(
            (strings(&problem["objects"]), strings(&problem["paths"])),
            (vec!["default/w0001"], vec![path])
        );
    }
    crd.pointer_mut(SPEC).unwrap()["properties"]["size"]["default"] = json!(1);
    check_release(&widgets, &[crd], "--allow-loss spec.replicas").done();
}

#[test]
fn objects_in_the_input_that_use_a_dropped_version_are_named_with_their_line() {
    let widgets = migrated_widgets(1);
    let [old, new] = [("v1", "old"), ("v2", "new")]
        .map(|(version, name)| widgets.manifest(version, name, json!({})));

    let problem = check_release(&widgets, &[new, old, widgets.released(&["v2"])], "")
        .blocked_by("UsedInInput");

    assert_eq!(strings(&problem["objects"]), ["old (next.json:2)"]);
    let moved = widgets.manifest("v2", "old", json!({}));
    check_release(&widgets, &[moved, widgets.released(&["v2"])], "").done();
}

#[test]
fn a_selected_crd_that_has_vanished_from_the_input_is_reported() {
    let (kept, vanished) = (migrated_widgets(1), migrated_widgets(1));
    for kind in [&kept, &vanished] {
        kind.plane
            .api
            .merge(
                &kind.crd_path(),
                &json!({"metadata": {"labels": {"chart": kept.group}}}),
            )
            .ok();
    }
    let release = [kept.released(&["v2"])];
    check_release(&kept, &release, "").done();

    let answers = check_release(&kept, &release, &format!("-l chart={}", kept.group))
        .exits(1)
        .json();

    let answer = answers["crds"]
        .as_array()
        .unwrap()
        .iter()
        .find(|answer| answer["verdict"] != "Safe")
        .unwrap();
    assert_eq!(
        (&answer["name"], reasons(&answer["problems"])),
        (&json!(vanished.name), vec!["CrdDropped"])
    );
}

#[test]
fn the_steps_over_a_jump_and_back_over_a_rollback_lead_to_the_release() {
    for (from, to) in [("v1", "v2"), ("v2", "v1")] {
        let widgets = Definition::alike().install();
        widgets.store_as(from);
        widgets.set_stored_versions(&[from]);
        widgets.make_usual(from, "a");
        let (restow, owners) = (
            holding(&widgets, &[widgets.released(&[to])]),
            widgets.owners(from, "a"),
        );

        let steps = restow.run(&checking("-f next.json")).exits(1).report()["steps"].take();

        assert_mentions(&steps[0]["text"], &["Move every client", from]);
        carry_out(&restow, "restow migrate -f next.json -o json").blocked_by("RetiringTarget");
        carry_out(&restow, steps[1]["command"].as_str().unwrap()).ok();
        widgets.assert_migrated_to(to);
        restow
            .script(
                "restow check -f next.json && kubectl apply --server-side --force-conflicts -f \
                 next.json",
            )
            .ok();
        assert_eq!(widgets.owners(to, "a"), owners);
    }
}

#[test]
fn a_release_whose_version_the_cluster_lacks_gets_the_upgrade_as_its_step() {
    let widgets = Definition::empty()
        .version("v1", Definition::usual_spec())
        .install();
    widgets.make_usual("v1", "a");
    let mut crd = widgets.released(&["v1"]);
    crd["spec"]["versions"][0]["name"] = json!("v2");

    let steps = check_release(&widgets, &[crd], "").exits(1).report()["steps"].take();

    assert_eq!(
        steps[1]["command"],
        "restow upgrade -f 'next.json' --shallow"
    );
}

#[test]
fn a_switch_of_storage_through_a_webhook_cannot_be_told_beforehand() {
    let webhook = Webhook::conversion(|_, _| Ok(()));
    let widgets = Definition::alike().converted_by(&webhook).install();
    widgets.make_usual("v1", "a");

    let report = check_release(&widgets, &[widgets.released(&["v1", "v2"])], "")
        .exits(2)
        .report();

    assert_eq!(reasons(&report["notChecked"]), ["NotChecked"]);
}

#[test]
fn a_first_install_is_safe_and_has_nothing_to_migrate() {
    let widgets = Definition::alike().install();
    let crd = widgets
        .released(&["v2"])
        .to_string()
        .replace(&widgets.group, "new.example.com");
    let restow = holding(&widgets, &[serde_json::from_str(&crd).unwrap()]);

    assert_eq!(
        restow.run(&checking("-f next.json")).done()["name"],
        "widgets.new.example.com"
    );
    assert_mentions(
        restow.run("migrate -f next.json").exits(0).stderr,
        &["takes no version away"],
    );
}

#[test]
fn a_directory_as_people_have_it_gives_the_same_answer() {
    let widgets = due_widgets(1);
    let restow = holding(&widgets, &[widgets.released(&["v2"])]);
    let yaml = serde_saphyr::to_string(&widgets.released(&["v2"])).unwrap();
    let saved =
        format!("\u{feff}WARNING: a notice: from helm\n---\n# Source: crd.yaml\n---\n{yaml}")
            .replace('\n', "\r\n");
    restow.write("chart/crds/deep/Widgets.YML", saved);
    restow.write(
        "chart/other.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: other}\n",
    );
    restow.write("chart/README.md", "* not: [yaml");

    let answer = restow.run(&checking("-f chart")).exits(1).stdout;

    // The step that it prints repeats the path.
    assert_eq!(
        answer.replace("'chart'", "'next.json'"),
        restow.run(&checking("-f next.json")).stdout
    );
}

#[test]
fn input_that_is_empty_or_broken_never_reads_as_safe() {
    let widgets = due_widgets(1);
    let restow = restow(&widgets);
    restow.write(
        "broken.yaml",
        "kind: ConfigMap\n---\nkind: Secret\ndata: [a\n",
    );

    for command in ["check", "migrate"] {
        assert_mentions(
            restow.run(&format!("{command} -f -")).could_not_run(),
            &["no CRD", "--allow-empty"],
        );
        assert_mentions(
            restow
                .run(&format!("{command} -f broken.yaml"))
                .could_not_run(),
            &["broken.yaml:4"],
        );
        assert_mentions(
            restow.run(&format!("{command} -f absent")).could_not_run(),
            &["absent"],
        );
        restow.run(&format!("{command} -f - --allow-empty")).ok();
    }
    widgets.assert_held_in("v1", &["w0000"]);
}

#[test]
fn a_release_that_removes_the_webhook_needs_a_migration_first() {
    let (widgets, _webhook) = reshaped(&Conversion::everything());
    widgets
        .apply(
            "alice v1",
            "a",
            json!({"spec": {"id": "x", "colour": "red"}}),
        )
        .ok();
    widgets.store_as("v2");
    let mut crd = widgets.released(&["v1", "v2"]);
    crd["spec"]["conversion"] = json!({"strategy": "None"});
    crd["spec"]["versions"][0]["served"] = json!(false);
    let restow = holding(&widgets, &[crd]);

    let report = restow.run(&checking("-f next.json")).exits(1).report();

    assert_eq!(reasons(&report["problems"]), ["StillStored", "StillNamed"]);
    carry_out(
        &restow,
        "restow migrate -f next.json && restow check -f next.json",
    )
    .ok();
    assert_eq!(widgets.stored("a")["spec"]["color"], "red");
}

#[test]
fn a_webhook_that_arrives_while_an_old_version_is_stored_cannot_be_told_beforehand() {
    let (widgets, webhook) = (due_widgets(1), Webhook::conversion(|_, _| Ok(())));
    let mut crd = widgets.released(&["v1", "v2"]);
    crd["spec"]["conversion"] = json!({
        "strategy": "Webhook",
        "webhook": {"clientConfig": webhook.client_config(), "conversionReviewVersions": ["v1"]},
    });

    assert_eq!(
        reasons(
            &check_release(&widgets, &[crd.clone()], "")
                .exits(2)
                .report()["notChecked"]
        ),
        ["NotChecked"]
    );

    migrate(&widgets, "").done();
    check_release(&widgets, &[crd], "").done();
}

#[test]
fn a_storage_version_that_stops_being_served_is_reported_with_its_managers() {
    let widgets = migrated_widgets(1);
    let mut crd = widgets.released(&["v1", "v2"]);
    crd["spec"]["versions"][1]["served"] = json!(false);

    let problem = check_release(&widgets, &[crd], "").blocked_by("StillNamed");

    assert_eq!(
        strings(&problem["managers"]),
        ["alice", "bob", "controller"]
    );
}

#[test]
fn a_value_whose_type_changes_is_found() {
    let widgets = migrated_widgets(2);
    widgets
        .update("carol v2", "w0001", json!({"spec": {"replicas": 2}}))
        .ok();
    let mut crd = widgets.released(&["v2"]);
    crd.pointer_mut(SPEC).unwrap()["properties"]["replicas"] = text();

    let problem = check_release(&widgets, &[crd], "").blocked_by("WouldLoseOwners");

    assert_eq!(
        (strings(&problem["objects"]), strings(&problem["paths"])),
        (vec!["default/w0001"], vec!["spec.replicas"])
    );
}

#[test]
fn a_release_that_starts_to_prune_unknown_fields_is_held_against_the_values() {
    let widgets = Definition::alike().install();
    let release = widgets.released(&["v1", "v2"]);
    widgets.preserve_unknown_fields();
    widgets
        .apply(
            "alice v1",
            "a",
            json!({"spec": {"color": "red", "unknown": "x"}}),
        )
        .ok();
    widgets.store_as("v2");
    let owners = widgets.owners("v1", "a");

    migrate(&widgets, "").done();

    assert_eq!(
        (
            widgets.owners("v2", "a"),
            owners_of(&owners, "/spec/unknown")
        ),
        (owners.clone(), vec!["alice"])
    );
    assert_eq!(
        strings(&check_release(&widgets, &[release], "").blocked_by("WouldLoseData")["paths"]),
        ["spec.unknown"]
    );
}

#[test]
fn a_signal_ends_the_wait_for_input() {
    let widgets = Definition::alike().install();
    // A write of more than a pipe holds returns only once restow is reading.
    let script = "mkfifo pipe; (head -c 1000000 /dev/zero; echo written >&2) > pipe & exec restow \
                  check -f - <> pipe";
    let waiting = restow(&widgets).spawn_script(script);
    until(|| waiting.process.log().contains("written"));

    waiting.process.signal(Signal::TERM);

    assert_eq!(waiting.wait().code, -1);
}
