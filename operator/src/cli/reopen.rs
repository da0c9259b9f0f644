//! `restow reopen`.

use restow_core::{
    findings::{Finding, FindingGroup, MoveFinding, UpgradeFinding},
    model::Mode,
    release::{Definition, MoveStage},
};
use restow_engine::write::crd_editor::{CrdEditor, EditError};
use serde_json::json;

use super::{
    CouldNotRun, Exit, Typed,
    args::{Format, ReopenArgs},
    connect_to_write, invocation,
    output::{Causes, write_json},
    report::{
        Ending, Found, TextReport,
        text::{Line, section},
        verdict,
    },
    resolve::resolve,
};

pub async fn reopen(typed: &Typed, arguments: ReopenArgs) -> Result<Exit, CouldNotRun> {
    let cluster = connect_to_write(&arguments.common).await?;
    let selection = arguments.select.selection().ok_or("no CRD was selected")?;
    let mut crds = Vec::new();
    for name in resolve(&cluster, &selection, false, None).await? {
        let editor = CrdEditor {
            cluster: &cluster,
            name: &name,
        };
        let finding = still_closed(&editor)
            .await
            .unwrap_or_else(EditError::finding);
        crds.push((name, Vec::from_iter(finding.map(FindingGroup::from))));
    }

    let exit = Exit::after(&cluster, crds.iter().flat_map(|(_, found)| found));
    let invocation = invocation(typed, &arguments.common.connection, String::new());
    let causes = crds
        .iter()
        .map(|(name, found)| (name, Causes::of(found, &invocation.wording(name))));
    match arguments.common.output {
        Format::Json => {
            let crds = causes.map(|(name, causes)| causes.added_to(json!({"name": name})));
            write_json(&json!({"crds": Vec::from_iter(crds)}))?;
        }
        Format::Text => {
            let so_far = match exit {
                Exit::Done if crds.iter().flat_map(|(_, found)| found).any(is_kept_closed) => {
                    "Some fields cannot be reopened."
                }
                Exit::Done => {
                    "Clients can write again. To go on, run the upgrade or the repair again."
                }
                _ => "",
            };
            let details = crds.iter().map(|(name, found)| {
                section(
                    Line::heading(name),
                    Found::lines(&invocation, Found::all(name, found)),
                )
            });
            let report = TextReport {
                invocation: &invocation,
                in_full: details.collect(),
                summary: Vec::new(),
                findings: crds
                    .iter()
                    .flat_map(|(name, found)| Found::all(name, found))
                    .collect(),
                verdict: verdict(exit, Mode::Write, so_far, ""),
                ending: Ending::SameCommand(&|_| false),
            };
            report.print(arguments.common.verbose)?;
        }
    }
    Ok(exit)
}

/// Reopens what an upgrade has closed, and the objects that a repair holds.
async fn still_closed(editor: &CrdEditor<'_>) -> Result<Option<Finding>, EditError> {
    let edit = |now: &Definition| {
        Ok(now
            .with_moves_taken_back()
            .reopened()?
            .holding_nothing()
            .without_readable())
    };
    let reopened = editor.edit(edit).await?;
    match reopened.move_stage() {
        Some(MoveStage::Replacing) => {
            return Ok(Some(MoveFinding::Unfinished { can_go_back: false }.into()));
        }
        Some(MoveStage::TakenBack) => return Ok(Some(MoveFinding::TakenBack.into())),
        _ => {}
    }
    let parts = reopened.closed_parts()?;
    Ok((!parts.is_empty()).then(|| UpgradeFinding::KeptClosed { parts }.into()))
}

fn is_kept_closed(group: &FindingGroup) -> bool {
    matches!(
        group.finding,
        Finding::Upgrade(UpgradeFinding::KeptClosed { .. })
    )
}
