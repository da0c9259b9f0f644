//! `restow restore`.

use std::collections::BTreeMap;

use restow_core::{
    findings::{Flag, Invocation},
    model::{
        CrdHead, ObjectName,
        selection::{NamePattern, Selection},
    },
};
use restow_engine::jobs::restore::{Index, Restore, Restored, index};
use serde_json::json;

use super::{
    CouldNotRun, Exit, Typed,
    args::{Format, RestoreArgs, mode},
    connect_to_write, invocation,
    output::{Causes, counted, say, write_json},
    report::{
        Cell, Ending, Found, TextReport, summary,
        text::{Line, section, table},
        verdict,
    },
    resolve::explain,
};

pub async fn restore(typed: &Typed, arguments: RestoreArgs) -> Result<Exit, CouldNotRun> {
    let backup = index(&arguments.directory)?;
    let selected = select(&arguments, backup.clone())?;
    let cluster = connect_to_write(&arguments.common).await?;
    let reached = cluster.first_contact().api_versions().await;
    reached.map_err(|failure| explain(&cluster, failure))?;
    let restore = Restore {
        cluster: &cluster,
        directory: &arguments.directory,
        mode: mode(arguments.dry_run),
        overwrites: arguments.overwrite,
        recreates: arguments.recreate,
        concurrency: arguments.concurrency,
        // At once, since a second signal ends restow before its report.
        on_damage: &|kind, object| {
            say(&format!(
                "{kind}: a write damaged the managedFields entries of {object}. Putting them back"
            ));
        },
    };
    let kinds = restore.run(&selected, &backup).await;
    let exit = Exit::after(
        &cluster,
        kinds.values().flat_map(|restored| &restored.findings),
    );
    if exit == Exit::CouldNotRun {
        say("error: no rights to restore every kind");
    }
    let invocation = invocation(typed, &arguments.common.connection, String::new());
    match arguments.common.output {
        Format::Text => {
            text(&kinds, &invocation, exit, &arguments).print(arguments.common.verbose)?
        }
        Format::Json => {
            let kind = |(name, restored): (&String, &Restored)| {
                Causes::of(&restored.findings, &invocation.wording(name)).added_to(json!({
                    "name": name,
                    "saved": restored.saved,
                    "restored": Vec::from_iter(restored.restored.iter().map(ToString::to_string)),
                    "unchanged": restored.unchanged,
                }))
            };
            write_json(&json!({
                "dryRun": arguments.dry_run,
                "crds": Vec::from_iter(kinds.iter().map(kind)),
            }))?
        }
    }
    Ok(exit)
}

/// Each name that is given must match something: a mistyped one would else pass for a restore.
fn select(arguments: &RestoreArgs, mut saved: Index) -> Result<Index, CouldNotRun> {
    let directory = arguments.directory.display();
    if saved.is_empty() {
        return Err(format!(
            "{directory} holds no backup. Give the directory that --backup was given"
        )
        .into());
    }
    let missing =
        |what: &str| format!("{directory} holds no backup of {what:?}, among what is selected");
    let heads = Vec::from_iter(saved.keys().map(|name| CrdHead::named(name)));
    if let Some(unknown) = arguments
        .kinds
        .iter()
        .find(|given| !heads.iter().any(|head| given.means(head)))
    {
        return Err(missing(unknown.text()).into());
    }
    let selection = Selection {
        names: arguments.kinds.clone(),
        ..Selection::default()
    };
    selection.validate()?;
    saved.retain(|name, _| {
        let means = |given: &NamePattern| given.means(&CrdHead::named(name));
        (selection.names.is_empty() || selection.included().any(means))
            && !selection.excluded().any(means)
    });

    type Matches = fn(&str, &ObjectName) -> bool;
    let filters: [(_, Matches); 2] = [
        (&arguments.namespaces, |given, object| {
            object.namespace == given
        }),
        (&arguments.objects, |given, object| {
            object.name == given || object.to_string() == given
        }),
    ];
    for (all_given, matches) in filters.into_iter().filter(|(given, _)| !given.is_empty()) {
        let is_saved = |given: &&String| {
            saved
                .values()
                .flat_map(BTreeMap::keys)
                .any(|object| matches(given, object))
        };
        if let Some(unknown) = all_given.iter().find(|given| !is_saved(given)) {
            return Err(missing(unknown).into());
        }
        for objects in saved.values_mut() {
            objects.retain(|object, _| all_given.iter().any(|given| matches(given, object)));
        }
    }
    saved.retain(|_, objects| !objects.is_empty());
    if saved.is_empty() {
        return Err(format!("{directory} holds no backup of anything that is selected").into());
    }
    Ok(saved)
}

fn text<'a>(
    kinds: &'a BTreeMap<String, Restored>,
    invocation: &'a Invocation,
    exit: Exit,
    arguments: &RestoreArgs,
) -> TextReport<'a> {
    let rows = || {
        kinds.iter().map(|(name, kind)| {
            let (restored, unchanged) = (kind.restored.len(), kind.unchanged);
            let counts = [
                kind.saved,
                restored,
                unchanged,
                kind.saved - restored - unchanged,
            ];
            (
                name.as_str(),
                counts.map(|count| Cell::Count(count as i64)).into(),
            )
        })
    };
    let restored = kinds.values().map(|kind| kind.restored.len()).sum();
    let so_far = format!("{} restored.", counted(restored, "object"));
    let header = [
        "KIND",
        "SAVED",
        if arguments.dry_run { "DUE" } else { "RESTORED" },
        "AS SAVED",
        "LEFT",
    ];
    let found = |(name, kind): (&'a String, &'a Restored)| Found::all(name, &kind.findings);
    let details = kinds
        .iter()
        .map(|kind| section(Line::heading(kind.0), Found::lines(invocation, found(kind))));
    TextReport {
        invocation,
        in_full: [table(&header, rows().map(Cell::row))]
            .into_iter()
            .chain(details)
            .collect(),
        summary: summary(&header, rows()),
        findings: kinds.iter().flat_map(found).collect(),
        verdict: verdict(exit, mode(arguments.dry_run), &so_far, ""),
        ending: Ending::SameCommand(&|flag| matches!(flag, Flag::Overwrite | Flag::Recreate)),
    }
}
