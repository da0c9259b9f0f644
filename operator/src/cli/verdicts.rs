//! The report of `restow check`, as text or JSON.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use restow_crds::Cause;
use serde_json::json;

use super::{
    args::Format,
    output::{cause, listed, managers, table, write_lines, write_out},
};
use crate::{
    check::{Answer, CheckQuestion, Verdict},
    plan::Reason,
};

const NO_TRACE: &str = "Clients that only read leave no trace, and a converted manager can come back. Look at \
                        apiserver_request_total by group and version, and at the audit log.";
const RETIRING: &str =
    "Move every client off a version before you --retire it: one that still writes it can fail.";

pub struct Verdicts {
    pub crds: BTreeMap<String, Answer>,
    /// What concerns every CRD.
    pub not_checked: Vec<Cause>,
}

impl Verdicts {
    pub fn verdict(&self) -> Verdict {
        self.crds
            .values()
            .map(|answer| answer.verdict)
            .fold(Verdict::of(&[], &self.not_checked), Verdict::max)
    }

    pub fn print(&self, ask: CheckQuestion, format: Format) -> io::Result<()> {
        if format == Format::Json {
            let (crds, verdict) = (Vec::from_iter(self.crds.values()), self.verdict());
            let report = json!({"verdict": verdict, "crds": crds, "notChecked": self.not_checked, "notes": [NO_TRACE]});
            return write_out(&format!("{report:#}"));
        }
        let mut parts = match ask {
            CheckQuestion::Overview => self.overview(),
            _ => self
                .crds
                .values()
                .map(|answer| in_full(answer, ask))
                .collect(),
        };
        parts.push(
            self.not_checked
                .iter()
                .flat_map(|found| cause("Not checked", found))
                .collect(),
        );
        parts.push(vec![NO_TRACE.to_owned(), self.summary()]);
        parts.retain(|lines| !lines.is_empty());
        write_lines(&parts.join(&String::new()))
    }

    fn summary(&self) -> String {
        let safe = self
            .crds
            .values()
            .filter(|answer| answer.verdict == Verdict::Safe)
            .count();
        format!(
            "Verdict: {}. CRDs that are safe: {safe} of {}.",
            in_words(self.verdict()),
            self.crds.len()
        )
    }

    /// One row for each CRD that needs attention, and below, what a row cannot say.
    fn overview(&self) -> Vec<Vec<String>> {
        let shown: Vec<_> = self
            .crds
            .values()
            .filter(|answer| answer.verdict != Verdict::Safe)
            .collect();
        let is_routine =
            |cause: &Cause| Reason::StillStored.is_of(cause) || Reason::StillNamed.is_of(cause);
        let (mut rows, mut details) = (Vec::new(), Vec::new());
        for answer in &shown {
            let command = answer.steps.iter().find_map(|step| step.command.clone());
            rows.push(vec![
                answer.name.clone(),
                listed(&answer.stored_versions),
                managers(&answer.managers),
                data_at_risk(answer),
                command.unwrap_or("see below".to_owned()),
            ]);
            let problems = answer.problems.iter().filter(|cause| !is_routine(cause));
            let blockers = answer
                .blockers
                .iter()
                .filter(|cause| !Reason::WouldLoseData.is_of(cause));
            let causes = labelled("Problem", problems).chain(labelled("Blocker", blockers));
            let lines: Vec<_> = causes
                .chain(labelled("Not checked", &answer.not_checked))
                .collect();
            details
                .extend((!lines.is_empty()).then(|| [vec![answer.name.clone()], lines].concat()));
        }
        let warning = rows
            .iter()
            .flatten()
            .any(|cell| cell.contains(" --retire "))
            .then(|| vec![RETIRING.to_owned()]);
        let table = (!shown.is_empty()).then(|| {
            table(
                &["CRD", "STORED", "STALE ENTRIES", "DATA AT RISK", "NEXT"],
                rows,
            )
        });
        table.into_iter().chain(details).chain(warning).collect()
    }
}

fn in_words(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Safe => "safe",
        Verdict::Unknown => "could not tell",
        Verdict::NotSafe => "not safe",
    }
}

fn labelled<'c>(
    label: &str,
    causes: impl IntoIterator<Item = &'c Cause>,
) -> impl Iterator<Item = String> {
    causes
        .into_iter()
        .flat_map(move |found| cause(label, found))
}

fn data_at_risk(answer: &Answer) -> String {
    let at_risk = answer
        .blockers
        .iter()
        .filter(|cause| Reason::WouldLoseData.is_of(cause));
    let paths: BTreeSet<_> = at_risk.clone().flat_map(|cause| &cause.paths).collect();
    let is_unknown = !answer.not_checked.is_empty()
        || answer
            .blockers
            .iter()
            .any(|c| !Reason::WouldLoseData.is_of(c));
    match at_risk.map(|cause| cause.count).sum() {
        0 if is_unknown => "not checked".to_owned(),
        0 => "-".to_owned(),
        1 => format!("{} (1 object)", listed(paths)),
        count => format!("{} ({count} objects)", listed(paths)),
    }
}

fn in_full(answer: &Answer, ask: CheckQuestion) -> Vec<String> {
    let groups = [
        ("Problem", &answer.problems),
        ("Blocker", &answer.blockers),
        ("Not checked", &answer.not_checked),
        ("Note", &answer.notices),
    ];
    let mut lines: Vec<_> = groups
        .into_iter()
        .flat_map(|(label, causes)| labelled(label, causes))
        .collect();
    for (number, step) in answer.steps.iter().enumerate() {
        lines.push(format!("  Step {}: {}", number + 1, step.text));
        lines.extend(step.command.iter().map(|command| format!("    {command}")));
    }
    let heading = match (ask, answer.verdict) {
        (CheckQuestion::Remove(versions), Verdict::Safe) => {
            format!("removable: {}", listed(versions))
        }
        (CheckQuestion::Remove(versions), Verdict::NotSafe) => {
            format!("not safe to remove {}", listed(versions))
        }
        (_, Verdict::Safe) if lines.is_empty() => return lines,
        (_, verdict) => in_words(verdict).to_owned(),
    };
    lines.insert(0, format!("{}: {heading}", answer.name));
    lines
}
