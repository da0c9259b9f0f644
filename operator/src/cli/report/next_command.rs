//! The one command that ends a blocked report, with every flag that the remedies ask for.

use std::collections::BTreeSet;

use restow_core::findings::{Flag, Invocation};

use super::{Found, causes::some_of, text::Line};

type Takes<'a> = &'a dyn Fn(&Flag) -> bool;

pub(super) fn lines(invocation: &Invocation, blockers: &[Found], takes: Takes) -> Vec<Line> {
    let (flags, gives_up) = flags_for(blockers, takes);
    let is_covered = |found: &Found| found.group.finding.flags().iter().any(takes);
    let mut text = match (flags.is_empty(), blockers.iter().all(is_covered)) {
        (true, _) => "Follow the remedies above, then run the same command again.".to_owned(),
        (_, true) => format!("Follow the remedies above, or go on with this command. {gives_up}"),
        _ => format!(
            "Follow the remedies above. This command takes the place of those that name it or its \
             flags. {gives_up}"
        ),
    };
    if invocation.reads_stdin {
        text += " Pipe the release in again.";
    }
    let command = format!("{}{flags}", invocation.command_line);
    vec![Line::prose(text), Line::verbatim(command).indented()]
}

/// The flags, each after a space and limited to its CRD, and sentences that say what they give up.
pub fn flags_for(blockers: &[Found], takes: Takes) -> (String, String) {
    let mut flags = BTreeSet::new();
    for found in blockers {
        let crd = found.group.finding.crd().unwrap_or(found.crd);
        let wanted = found.group.finding.flags().into_iter().filter(takes);
        flags.extend(wanted.map(|flag| (flag, crd)));
    }
    let (mut paths, mut versions, mut reasons) =
        (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    let mut sentences = BTreeSet::new();
    for (flag, _) in &flags {
        match flag {
            Flag::AllowLoss(path) => paths.insert(path.clone()),
            Flag::Retire(version) => versions.insert(version.clone()),
            Flag::Accept(reason) => reasons.insert(reason.to_string()),
            Flag::Repair => sentences.insert("It edits Helm's records and owner references."),
            Flag::DropWebhook => {
                sentences.insert("It takes the conversion webhook out of the CRD.")
            }
            Flag::Overwrite => sentences.insert("It undoes what others have written since."),
            Flag::Recreate => sentences.insert("It creates the deleted objects again."),
        };
    }
    let sentence = |start: &str, names: BTreeSet<String>, end: &str| {
        let listed = some_of(names.iter().cloned(), names.len());
        (!names.is_empty()).then(|| format!("{start} {listed}{end}."))
    };
    let gives_up = [
        sentence("It drops the values at", paths, ""),
        sentence(
            "It retires",
            versions,
            ", so a client that still writes that can fail",
        ),
        sentence("It goes on in spite of", reasons, ""),
    ];
    let gives_up = gives_up.into_iter().flatten();
    let gives_up = Vec::from_iter(gives_up.chain(sentences.into_iter().map(str::to_owned)));
    let mut words = Vec::from_iter(
        flags
            .iter()
            .map(|(flag, crd)| format!(" {}", flag.limited_to(crd))),
    );
    words.dedup();
    (words.concat(), gives_up.join(" "))
}
