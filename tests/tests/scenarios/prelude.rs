//! What every scenario imports.

pub use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};
use std::{collections::BTreeSet, fmt::Debug, ops::Range, path::Path};

pub use restow_tests::{schema::*, *};
pub use serde_json::{Value, json};

pub const NONE: [&str; 0] = [];
/// Lets a migration go on where it cannot read the stored version.
pub const ANY_LOSS: &str = "--allow-loss 'spec.**' --allow-loss 'status.**'";

/// `RESTOW_BINARY` names another build to test, such as an installed one.
pub fn restow_as(plane: &Arc<ControlPlane>, user: User) -> Restow {
    let binary =
        std::env::var_os("RESTOW_BINARY").unwrap_or(env!("CARGO_BIN_EXE_restow-under-test").into());
    Restow::new(Path::new(&binary), plane, user)
}

pub fn restow(kind: &Kind) -> Restow {
    restow_as(&kind.plane, kind.plane.migrator())
}

/// The arguments of `restow migrate`. The harness has waited for the server to switch, so there is
/// no need to settle.
pub fn migration(kind: &Kind, flags: &str) -> String {
    format!(
        "migrate {} {}",
        kind.name,
        with_defaults(
            flags,
            &["--settle 0s", "--qps 0", "--patience 3s", "-o json"]
        )
    )
}

pub fn with_defaults(flags: &str, defaults: &[&str]) -> String {
    let unset = defaults.iter().filter(|flag| {
        flags
            .split(' ')
            .all(|given| Some(given) != flag.split(' ').next())
    });
    unset.fold(flags.to_owned(), |all, flag| format!("{all} {flag}"))
}

/// The arguments of `restow check`, with no search of the kinds that other scenarios have broken.
pub fn checking(flags: &str) -> String {
    searching(&format!("--shallow {flags}"))
}

/// The arguments of `restow check` with its search for references.
pub fn searching(flags: &str) -> String {
    format!(
        "check {}",
        with_defaults(flags, &["--qps 0", "--patience 1s", "-o json"])
    )
}

/// The arguments of `restow repair`.
pub fn repairing(kind: &Kind, flags: &str) -> String {
    format!(
        "repair {} {}",
        kind.name,
        with_defaults(flags, &["--qps 0", "--patience 3s", "-o json"])
    )
}

/// One usual object `w0000`, after a migration from v1, which is still served.
pub fn migrated_widgets(plane: &Arc<ControlPlane>) -> Arc<Kind> {
    let widgets = due_widgets_on(plane, 1);
    migrate(&widgets, "").done();
    widgets
}

#[track_caller]
pub fn check(kind: &Kind, flags: &str) -> Outcome {
    restow(kind).run(&checking(&format!("{} {flags}", kind.name)))
}

/// Runs commands that restow or the docs give, without the wait to settle.
#[track_caller]
pub fn carry_out(restow: &Restow, commands: &str) -> Outcome {
    let quick = [("migrate", 0), ("repair", 0), ("upgrade", 1)].iter().fold(
        commands.to_owned(),
        |all, (verb, seconds)| {
            all.replace(
                &format!("restow {verb} "),
                &format!("restow {verb} --settle {seconds}s "),
            )
        },
    );
    restow.script(if commands.contains("--settle") {
        commands
    } else {
        &quick
    })
}

/// The commands that a remedy gives between backticks.
pub fn commands_in(remedy: &Value) -> Vec<&str> {
    remedy
        .as_str()
        .unwrap()
        .split('`')
        .skip(1)
        .step_by(2)
        .collect()
}

pub fn reasons(causes: &Value) -> Vec<&str> {
    causes
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|cause| cause["reason"].as_str())
        .collect()
}

/// The arguments of `restow run`.
pub fn operation(flags: &str) -> String {
    format!(
        "run --no-leader-election {}",
        with_defaults(flags, &["--settle 0s", "--qps 0", "--listen 127.0.0.1:0"])
    )
}

pub fn operate(restow: &Restow, flags: &str) -> Operator {
    Operator::of(restow.spawn(&operation(flags))).ready()
}

pub fn operator_plane() -> Exclusive {
    let plane = ControlPlane::exclusive();
    plane.install_own_crds();
    plane
}

#[track_caller]
pub fn migrate(kind: &Kind, flags: &str) -> Outcome {
    restow(kind).run(&migration(kind, flags))
}

/// Migrates, while `act` happens just before the `nth` matching request.
#[track_caller]
pub fn migrate_with(
    kind: &Arc<Kind>,
    flags: &str,
    (nth, matches): (usize, fn(&Request) -> bool),
    act: impl FnOnce(&Kind) + Send + 'static,
) -> Outcome {
    let (weak, acted) = (Arc::downgrade(kind), Arc::new(AtomicBool::new(false)));
    let done = acted.clone();
    let proxy = Proxy::before(&kind.plane.api, nth, matches, move || {
        act(&weak.upgrade().unwrap());
        done.store(true, Relaxed);
    });
    let outcome = restow(kind).via(&proxy).run(&migration(kind, flags));
    assert!(
        acted.load(Relaxed),
        "the moment to act never came, or the act failed: {outcome:?}"
    );
    outcome
}

/// `count` usual objects in v1, and v2 as the storage version.
pub fn due_widgets(count: usize) -> Arc<Kind> {
    due_widgets_on(&ControlPlane::shared(), count)
}

pub fn due_widgets_on(plane: &Arc<ControlPlane>, count: usize) -> Arc<Kind> {
    let widgets = Definition::alike().install_on(plane);
    widgets.make_many("v1", count);
    widgets.store_as("v2");
    Arc::new(widgets)
}

/// One object whose `spec.legacy`, written by alice through the deprecated v1, the storage version
/// lacks.
pub fn widgets_with_data_at_risk(plane: &Arc<ControlPlane>) -> Kind {
    let definition = Definition::between(json!({"legacy": text()}), json!({}));
    let widgets = definition
        .edited(|crd| crd["spec"]["versions"][0]["deprecated"] = json!(true))
        .install_on(plane);
    widgets
        .apply(
            "alice v1",
            "a",
            json!({"spec": {"legacy": "hunter2", "color": "red"}}),
        )
        .ok();
    widgets.store_as("v2");
    widgets
}

pub fn owners_of<'o>(owners: &'o Owners, pointer: &str) -> Vec<&'o str> {
    owners
        .get(pointer)
        .into_iter()
        .flatten()
        .map(String::as_str)
        .collect()
}

pub fn removable(report: &Value) -> Vec<&str> {
    let versions = report["versions"].as_array().unwrap().iter();
    versions
        .filter(|version| version["removable"] == true)
        .filter_map(|version| version["name"].as_str())
        .collect()
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, words: &[&str]) {
    let text = text.to_string();
    for word in words {
        assert!(text.contains(word), "{word:?} is not in: {text}");
    }
}

/// Prints only the items that differ.
#[track_caller]
pub fn assert_same<I: IntoIterator<Item: Ord + Debug>>(now: I, before: I, what: &str) {
    let (now, before) = (BTreeSet::from_iter(now), BTreeSet::from_iter(before));
    let (gained, lost) = (
        Vec::from_iter(now.difference(&before)),
        Vec::from_iter(before.difference(&now)),
    );
    assert!(now == before, "gained {gained:?} and lost {lost:?}: {what}");
}

/// The folder with helm, helm3, prometheus and promtool. A scenario that needs it is marked
/// `ignore`.
pub fn tools() -> std::path::PathBuf {
    let hint =
        "RESTOW_TOOLS must be a folder with helm, helm3, prometheus and promtool, as in .ci/run";
    std::env::var_os("RESTOW_TOOLS").expect(hint).into()
}

/// The seeds of a generated test: `RESTOW_SEEDS`, such as `0..100`, or else these.
pub fn seeds(few: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("RESTOW_SEEDS") else {
        return few;
    };
    let bounds = range
        .split_once("..")
        .and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    bounds.expect("RESTOW_SEEDS must be like 0..100")
}

pub fn page(name: &str) -> String {
    std::fs::read_to_string(repository().join("docs").join(name)).unwrap()
}

/// The code blocks of this language on a page of the docs.
pub fn documented(name: &str, language: &str) -> Vec<String> {
    page(name)
        .split("```")
        .filter_map(|block| {
            block
                .strip_prefix(language)?
                .strip_prefix('\n')
                .map(str::to_owned)
        })
        .collect()
}
