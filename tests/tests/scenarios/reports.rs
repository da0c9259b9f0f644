//! The text of a report: what fits a screen, and the command that it ends with.

use std::{thread::sleep, time::Duration};

use restow_tests::helm::record;

use crate::{
    prelude::*,
    upgrade::{Project, release_of, upgrading},
};

/// Kinds of one group at v1, and `next.json` with all of them at v2.
fn release_of_kinds(
    plane: &Arc<ControlPlane>,
    count: usize,
    definition: impl Fn() -> Definition,
) -> (Vec<Kind>, Restow) {
    let group = format!("t{}.example.com", plane.next_number());
    let all = Vec::from_iter((0..count).map(|number| {
        let named = |crd: &mut Value| {
            crd["spec"]["group"] = json!(group);
            crd["spec"]["names"] =
                json!({"kind": format!("Part{number}"), "plural": format!("part{number}s")});
        };
        definition().edited(named).manifest(plane)
    }));
    let restow = restow_as(plane, plane.migrator());
    let next = Vec::from_iter(all.iter().map(|crd| release_of(crd, &["v2"])));
    restow.write(
        "next.json",
        json!({"apiVersion": "v1", "kind": "List", "items": next}),
    );
    let install = |crd| Kind::applied_by("helm", plane, &release_of(crd, &["v1"]));
    (all.iter().map(install).collect(), restow)
}

fn last_line(text: &str) -> &str {
    text.lines().last().unwrap().trim()
}

#[test]
fn many_crds_and_managers_fit_a_screen_with_the_verdict_last() {
    let (kinds, restow) = release_of_kinds(&ControlPlane::shared(), 12, Definition::alike);
    for (number, kind) in kinds.iter().enumerate() {
        for manager in 0..4 {
            let writer = format!("manager-{number}-{manager} v1");
            kind.apply(&writer, "a", json!({"spec": {"color": "red"}}))
                .ok();
        }
    }
    let group = &kinds[0].group;

    for (command, verdict) in [
        (upgrading("-o text --dry-run"), "Nothing blocks."),
        (upgrading("-o text --settle 1s --prepare"), "Done."),
        (format!("migrate '*.{group}' --force --settle 0s"), "Done."),
        (checking("-o text -f next.json"), "Verdict: safe."),
        (upgrading("-o text --settle 1s"), "Done."),
    ] {
        let Outcome { stdout, stderr, .. } = restow.run(&command).exits(0);

        assert!(
            stdout.lines().count() <= 40 && stderr.lines().count() <= 20,
            "{stdout}{stderr}"
        );
        let last = stdout.rsplit("\n\n").next().unwrap();
        assert_mentions(last, &[verdict]);
    }
    let verbose = restow
        .run(&format!(
            "migrate '*.{group}' --force --settle 0s --verbose"
        ))
        .ok();
    assert_mentions(
        verbose,
        &Vec::from_iter(kinds.iter().map(|kind| kind.name.as_str())),
    );
}

#[test]
fn one_helm_release_that_names_many_kinds_is_one_blocker_and_its_command_goes_through() {
    let plane = ControlPlane::exclusive();
    let (kinds, restow) = release_of_kinds(&plane, 3, Definition::alike);
    let manifests = kinds
        .iter()
        .map(|kind| format!("---\n{}\n", kind.manifest("v1", "a", json!({}))));
    let record = record(
        "many",
        1,
        "deployed",
        &json!({"manifest": String::from_iter(manifests)}),
    );
    plane.api.put(&record).ok();

    let text = restow
        .run("upgrade -f next.json --settle 1s --qps 0")
        .exits(1)
        .stdout;
    let next = restow.script(last_line(&text));

    plane.api.delete(&Api::path_of(&record)).ok();
    assert_eq!(text.matches("Blocker ").count(), 1, "{text}");
    assert!(last_line(&text).ends_with(" --repair"), "{text}");
    next.ok();
}

#[test]
fn one_object_that_breaks_many_rules_is_one_blocker() {
    let fields = |rule: Value| Value::from_iter((0..6).map(|n| (format!("f{n}"), rule.clone())));
    let strict = with(text(), json!({"maxLength": 1}));
    let project = Project::at(Definition::between(fields(text()), fields(strict)), &["v1"]);
    project
        .widgets
        .apply("alice v1", "a", json!({"spec": fields(json!("long"))}))
        .ok();

    let text = project.upgrade_to(&["v2"], "-o text").exits(1).stdout;

    assert_eq!(text.matches("Blocker ").count(), 1, "{text}");
    assert_mentions(text, &["spec.f0", "spec.f5"]);
}

#[test]
fn the_last_line_accepts_every_lost_path_for_its_own_crd_alone() {
    let names = [
        "a b",
        "it's",
        "cafe\u{301}",
        "zero\u{200b}width",
        "$HOME",
        "one",
        "two",
    ];
    let fields = |value: Value| Value::from_iter(names.map(|name| (name, value.clone())));
    let definition = || Definition::between(fields(text()), json!({}));
    let (kinds, restow) = release_of_kinds(&ControlPlane::shared(), 2, definition);
    kinds[0]
        .apply("alice v1", "a", json!({"spec": fields(json!("x"))}))
        .ok();

    let text = restow
        .run(&upgrading("-o text --settle 1s"))
        .exits(1)
        .stdout;

    assert_mentions(&text, &["It drops the values at"]);
    kinds[1]
        .apply("alice v1", "b", json!({"spec": {"one": "x"}}))
        .ok();
    let later = restow.script(last_line(&text)).exits(1).stdout;
    assert!(
        !later.contains("default/a") && later.contains("default/b"),
        "{later}"
    );
    restow.script(last_line(&later)).ok();
    kinds[0].assert_migrated_to("v2");
}

#[test]
fn a_reason_that_is_accepted_for_one_crd_still_blocks_another() {
    let strict = json!({"note": with(text(), json!({"maxLength": 1}))});
    let definition = || Definition::between(json!({"note": text()}), strict.clone());
    let (kinds, restow) = release_of_kinds(&ControlPlane::shared(), 2, definition);
    for kind in &kinds {
        kind.apply("alice v1", "a", json!({"spec": {"note": "long"}}))
            .ok();
    }

    let flags = format!("--dry-run --accept {}:Invalid", kinds[0].name);
    let report = restow.run(&upgrading(&flags)).exits(1).json();

    let blockers = [0, 1].map(|index| reasons(&report["crds"][index]["blockers"]));
    assert_eq!(blockers, [vec![], vec!["Invalid"]]);
}

#[test]
fn a_plan_that_takes_long_shows_progress() {
    let project = Project::at(Definition::alike(), &["v1"]);
    project.widgets.make_many("v1", 60);
    project.restow.write("next.json", project.release(&["v2"]));
    let proxy = Proxy::to(&project.widgets.plane.api, |_| {
        sleep(Duration::from_millis(100));
        Fate::Forward
    });
    project.restow.connect_to(&proxy.url);

    let outcome = project
        .restow
        .run(&upgrading("--dry-run --concurrency 1"))
        .exits(0);

    assert_mentions(outcome.stderr, &["still at work"]);
}
