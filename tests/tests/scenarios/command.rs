//! The flags, output and exit codes of `restow migrate`.

use rustix::process::Signal;

use crate::prelude::*;

#[test]
fn the_report_tells_trimmed_from_removable() {
    let widgets = due_widgets(2);
    let row = |flags| {
        let text = migrate(&widgets, flags).ok();
        (
            Vec::from_iter(text.lines().nth(1).unwrap().split_whitespace().skip(1)).join(" "),
            text,
        )
    };

    let (cells, text) = row("-o text --managed-fields keep");
    assert_eq!(cells, "Done 2 2 0 -");
    assert_mentions(
        text,
        &["Not removable: v1. status.storedVersions names v2."],
    );
    let (cells, text) = row("-o text");
    assert_eq!(cells, "Done 2 2 0 v1");
    assert!(text.ends_with("Done. 2 objects rewritten.\n"), "{text}");
    assert_mentions(text, &["alice (v1, 2)", "had not moved"]);
}

#[test]
fn names_from_the_cluster_cannot_drive_the_terminal() {
    let widgets = due_widgets(1);
    widgets.tamper("w0000", |object| {
        object["metadata"]["managedFields"][0]["manager"] = json!("a\u{1b}[2J\nb")
    });

    for flags in ["-o text", "-o text --remove v1"] {
        let text = check(&widgets, flags).exits(1).stdout;

        assert!(!text.contains('\u{1b}'));
        assert_mentions(text, &[r"a\u{1b}[2J\nb"]);
    }
}

#[test]
fn a_dry_run_changes_nothing_and_does_not_wait() {
    let widgets = due_widgets(2);
    let (restow, before) = (restow(&widgets), widgets.snapshot());

    let report = restow
        .run(&migration(&widgets, "--dry-run --settle 1h"))
        .done();

    assert_eq!(widgets.snapshot(), before);
    assert_eq!(
        restow.count(|request| request.verb == "patch" && !request.is_dry_run()),
        0
    );
    assert_eq!(
        (&report["state"], &report["objects"]["remaining"]),
        (&json!("Due"), &json!(2))
    );
}

#[test]
fn crds_are_selected_by_name_glob_label_or_all() {
    let plane = ControlPlane::exclusive();
    let kinds = [(); 4].map(|()| due_widgets_on(&plane, 1));
    let restow = restow(&kinds[0]);
    let trimmed_after = |selection: &str| {
        restow.run(&format!("migrate {selection} --settle 0s")).ok();
        kinds
            .each_ref()
            .map(|kind| kind.stored_versions() == ["v2"])
    };
    plane
        .api
        .merge(
            &kinds[2].crd_path(),
            &json!({"metadata": {"labels": {"team": "a"}}}),
        )
        .ok();

    assert_mentions(
        restow.run("migrate wg").could_not_run(),
        &["ambiguous", &kinds[0].name, &kinds[3].name],
    );
    assert_eq!(
        trimmed_after(&format!("Widget.{}", kinds[0].group)),
        [true, false, false, false]
    );
    assert_eq!(
        trimmed_after(&format!("'*.{}'", kinds[1].group)),
        [true, true, false, false]
    );
    assert_eq!(trimmed_after("-l team=a"), [true, true, true, false]);
    assert_eq!(trimmed_after("--all"), [true; 4]);
}

#[test]
fn what_keeps_it_from_running_is_said_in_one_line() {
    let widgets = due_widgets(1);
    let restow = restow(&widgets);
    let nobody_listens = Proxy::to(&widgets.plane.api, |_| Fate::Drop);
    let unreachable = restow_as(&widgets.plane, widgets.plane.migrator()).via(&nobody_listens);
    drop(nobody_listens);

    assert_mentions(
        restow.run("migrate gadgets.example.com").could_not_run(),
        &["no CRD matches", "gadgets"],
    );
    assert_mentions(
        restow
            .run(&migration(&widgets, "--retire V1"))
            .could_not_run(),
        &["not a version name"],
    );
    assert_mentions(
        restow.run("migrate --all --retire v1").could_not_run(),
        &["--all", "--retire"],
    );
    assert_mentions(restow.run("migrate").could_not_run(), &["CRD", "--all"]);
    assert_mentions(
        restow
            .run("migrate a.b --kubeconfig absent")
            .could_not_run(),
        &["kubeconfig", "absent"],
    );
    assert_mentions(
        restow.run("migrate a.b --context absent").could_not_run(),
        &["context", "absent"],
    );
    assert_mentions(
        unreachable.run(&migration(&widgets, "")).could_not_run(),
        &["cannot reach the API server"],
    );
    restow
        .run("migrate gadgets.example.com --ignore-missing")
        .ok();
    widgets.assert_held_in("v1", &["w0000"]);
}

#[test]
fn a_mistyped_version_is_noted_and_the_remedy_reaches_the_same_cluster() {
    let widgets = Definition::between(json!({"legacy": text()}), json!({})).install();
    widgets.make_usual("v1", "a");
    widgets.store_as("v2");
    let restow = restow(&widgets);
    restow.script("mv kubeconfig elsewhere").ok();

    let outcome = restow
        .run(&migration(
            &widgets,
            "--retire v1beta --kubeconfig elsewhere",
        ))
        .exits(1);

    assert_mentions(outcome.cause("NoSuchVersion"), &["no version v1beta"]);
    carry_out(
        &restow,
        commands_in(&outcome.cause("StillServed")["remedy"])[0],
    )
    .ok();
    widgets.assert_migrated_to("v2");
}

#[test]
fn the_target_cannot_be_retired() {
    let widgets = due_widgets(1);

    migrate(&widgets, "--retire v2").blocked_by("RetiringTarget");

    widgets.assert_held_in("v1", &["w0000"]);
}

#[test]
fn rights_are_checked_before_the_first_write() {
    let widgets = due_widgets(1);
    let guest = restow_as(&widgets.plane, widgets.plane.guest());
    let on_kind = json!({
        "apiGroups": [widgets.group],
        "resources": ["widgets"],
        "verbs": ["get", "list", "patch"],
    });
    let on_crd = |resource, verb| {
        json!({
            "apiGroups": ["apiextensions.k8s.io"],
            "resources": [resource],
            "resourceNames": [widgets.name],
            "verbs": [verb],
        })
    };
    let mut rules = vec![on_kind, on_crd("customresourcedefinitions", "get")];
    widgets.plane.grant(&guest.user, &rules);

    assert_mentions(
        guest.run(&migration(&widgets, "")).could_not_run(),
        &["no rights", "patch", "/status"],
    );
    assert_eq!(guest.count(Request::is_patch), 0);

    rules.push(on_crd("customresourcedefinitions/status", "patch"));
    widgets.plane.grant(&guest.user, &rules);
    guest.run(&migration(&widgets, "")).done();
    widgets.assert_migrated_to("v2");
}

#[test]
fn ctrl_c_leaves_no_trim_and_the_next_run_finishes() {
    let widgets = due_widgets(60);
    let essence = widgets.essence();

    let running = restow(&widgets).spawn(&migration(&widgets, "--qps 10 --concurrency 2"));
    until(|| !widgets.stored_in("v2").is_empty());
    running.process.signal(Signal::INT);

    assert_eq!(running.wait().exits(1).report()["state"], "Stopped");
    assert_eq!(widgets.stored_versions(), ["v1", "v2"]);
    migrate(&widgets, "").done();
    widgets.assert_migrated_to("v2");
    assert_eq!(widgets.essence(), essence);
}

#[test]
fn names_are_taken_as_kubectl_prints_them_and_an_address_is_to_be_piped_in() {
    let widgets = widgets_with_data_at_risk(&ControlPlane::shared());
    let restow = restow(&widgets);
    let migrate = |prefix: &str, retired: &str| {
        let flags = format!("--retire {retired} --allow-loss spec.legacy");
        restow.run(&migration(&widgets, &flags).replacen(' ', &format!(" {prefix}"), 1))
    };

    let refusal = restow
        .run("upgrade -f https://user:hunter2@example.com/crds.yaml")
        .could_not_run();
    assert!(
        refusal.contains("| restow") && !refusal.contains("hunter2"),
        "{refusal}"
    );
    migrate("crd/", "other.example.com/v1").blocked_by("StillServed");
    migrate(
        "customresourcedefinition.apiextensions.k8s.io/",
        &widgets.api_version("v1"),
    )
    .done();

    widgets.assert_migrated_to("v2");
}

#[test]
fn colour_is_for_terminals_and_yields_to_no_color() {
    let widgets = due_widgets(1);
    let restow = restow(&widgets);
    let check = format!("restow check --shallow {}", widgets.name);
    let on_terminal = |variables: &str| {
        restow
            .script(&format!(
                "TERM=xterm {variables} script -qc '{check}' /dev/null"
            ))
            .stdout
    };

    assert!(
        !restow
            .script(&format!("TERM=xterm {check}"))
            .stdout
            .contains('\x1b')
    );
    if cfg!(target_os = "linux") {
        assert_mentions(on_terminal(""), &["\x1b[31m", "Verdict"]);
        let plain = on_terminal("NO_COLOR=1");
        assert!(
            plain.contains("Verdict") && !plain.contains("\x1b[31m"),
            "{plain:?}"
        );
    }
}
