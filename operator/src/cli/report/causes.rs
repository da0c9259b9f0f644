//! Findings as text. Those of one cause share a paragraph, whichever CRDs they are about.

use std::collections::{BTreeMap, BTreeSet};

use restow_core::findings::{Finding, FindingGroup, FindingKind, Invocation, Reason, Wording};
use restow_crds::Cause;

use super::text::{Line, Tone};

const NAMES_SHOWN: usize = 10;
const MESSAGES_SHOWN: usize = 10;

/// The word before a finding's reason.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    Problem,
    Blocker,
    NotChecked,
    Note,
}

/// One finding of a report, with the CRD that it is about. That is empty if it concerns them all.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub crd: &'a str,
    pub label: Label,
    pub group: &'a FindingGroup,
}

impl<'a> Found<'a> {
    /// Each as a blocker or a note, by its own severity.
    pub fn all(
        crd: &'a str,
        groups: impl IntoIterator<Item = &'a FindingGroup>,
    ) -> impl Iterator<Item = Self> {
        groups.into_iter().map(move |group| Self {
            crd,
            label: if group.blocks() {
                Label::Blocker
            } else {
                Label::Note
            },
            group,
        })
    }

    /// The findings of one CRD, below a heading that names it.
    pub fn lines(invocation: &Invocation, all: impl IntoIterator<Item = Self>) -> Vec<Line> {
        let mut all = Vec::from_iter(all);
        all.sort_by_key(|found| found.label);
        let lines = |found: Self| {
            let cause = found.group.cause(&invocation.wording(found.crd));
            paragraph(found.label, &[cause], "")
        };
        all.into_iter().flat_map(lines).collect()
    }
}

/// One paragraph for each cause.
pub(super) fn grouped(invocation: &Invocation, all: &[Found]) -> Vec<(Reason, Vec<Line>)> {
    type Alike<'a> = BTreeMap<&'a Finding, Vec<Found<'a>>>;
    let mut by_cause = BTreeMap::<(Label, Reason, FindingKind), Alike>::new();
    for found in all {
        let finding = &found.group.finding;
        let alike = by_cause.entry((found.label, finding.reason(), finding.kind()));
        alike.or_default().entry(finding).or_default().push(*found);
    }
    let describe = |((label, reason, _), alike): ((Label, Reason, FindingKind), Alike)| {
        let causes = Vec::from_iter(alike.values().map(|equal| cause_of(invocation, equal)));
        let crds = alike.values().flatten().map(|found| found.crd.to_owned());
        let crds = BTreeSet::from_iter(crds.filter(|crd| !crd.is_empty()));
        let crds = some_of(crds.iter().cloned(), crds.len());
        (reason, paragraph(label, &causes, &crds))
    };
    by_cause.into_iter().map(describe).collect()
}

/// Its remedy names all the CRDs that have this very finding.
fn cause_of(invocation: &Invocation, equal: &[Found]) -> Cause {
    let crds = Vec::from_iter(equal.iter().map(|found| found.crd)).join(" ");
    let mut cause = equal[0].group.cause(&Wording {
        has_next_command: true,
        ..invocation.wording(crds.trim())
    });
    for found in &equal[1..] {
        cause.count += found.group.count;
        cause.objects.extend(found.group.objects.iter().cloned());
    }
    cause
}

fn paragraph(label: Label, causes: &[Cause], crds: &str) -> Vec<Line> {
    let all = |part: fn(&Cause) -> &[String]| {
        let mut seen = BTreeSet::new();
        let texts = causes.iter().flat_map(part).filter(|text| !text.is_empty());
        Vec::from_iter(texts.filter(|text| seen.insert(*text)).cloned())
    };
    let messages = all(|cause| std::slice::from_ref(&cause.message));
    let objects = all(|cause| &cause.objects);
    let unnamed = causes
        .iter()
        .map(|cause| cause.count as usize - cause.objects.len().min(cause.count as usize));
    let count = objects.len() + unnamed.max().unwrap_or_default();
    let managers = all(|cause| &cause.managers);

    let others = messages.iter().skip(1).take(MESSAGES_SHOWN);
    let mut facts = Vec::from_iter(others.map(|message| ("Also", message.clone())));
    if messages.len() > MESSAGES_SHOWN + 1 {
        facts.push((
            "Also",
            "more of this kind, which --verbose prints.".to_owned(),
        ));
    }
    facts.extend([
        ("CRDs", crds.to_owned()),
        ("Objects", some_of(objects.into_iter(), count)),
        ("Paths", all(|cause| &cause.paths).join(", ")),
        (
            "Managers",
            some_of(managers.iter().cloned(), managers.len()),
        ),
    ]);
    let remedies = all(|cause| std::slice::from_ref(&cause.remedy));
    facts.extend(remedies.into_iter().map(|remedy| ("Remedy", remedy)));
    facts.retain(|(_, text)| !text.is_empty());

    let (tone, word) = match label {
        Label::Problem => (Tone::Bad, "Problem"),
        Label::Blocker => (Tone::Bad, "Blocker"),
        Label::NotChecked => (Tone::Doubtful, "Not checked"),
        Label::Note => (Tone::Doubtful, "Note"),
    };
    let head = Line::labelled(
        tone,
        format!("{word} {}:", causes[0].reason),
        &causes[0].message,
    );
    let facts = facts.iter();
    let facts = facts.map(|(name, text)| Line::prose(format!("{name}: {text}")).indented());
    [head].into_iter().chain(facts).collect()
}

/// The first few of `count` names, and the number of the others.
pub fn some_of(names: impl Iterator<Item = String>, count: usize) -> String {
    let mut shown = Vec::from_iter(names.take(NAMES_SHOWN));
    if count > shown.len() {
        shown.push(format!("and {} more", count - shown.len()));
    }
    shown.join(", ")
}
