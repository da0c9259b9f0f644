//! The report of `restow check`, as text or JSON.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use restow_crds::Cause;
use serde_json::{Value, json};

use super::{
    args::Format,
    output::{cause, listed, managers, table, write_lines, write_out, writers},
};
use crate::{
    check::{Answer, CheckQuestion, Step, Verdict},
    plan::{Finding, FindingGroup, FrontEnd, Reason, Wording},
};

const NO_TRACE: &str = "Clients that only read leave no trace, and a converted manager can come \
                        back. --observe counts requests in apiserver_request_total, and the audit \
                        log names them.";
const RETIRING: &str =
    "Move every client off a version before you --retire it: one that still writes it can fail.";

pub struct Verdicts {
    pub crds: BTreeMap<String, Answer>,
    /// What concerns every CRD.
    pub not_checked: Vec<FindingGroup>,
    pub notices: Vec<FindingGroup>,
    /// What makes a printed command reach the same cluster.
    pub connection_flags: String,
}

impl Verdicts {
    pub fn verdict(&self) -> Verdict {
        let shared = if self.not_checked.is_empty() {
            Verdict::Safe
        } else {
            Verdict::Unknown
        };
        self.crds
            .values()
            .map(Answer::verdict)
            .fold(shared, Verdict::max)
    }

    pub fn print(&self, question: CheckQuestion, format: Format) -> io::Result<()> {
        if format == Format::Json {
            let report = json!({
                "verdict": self.verdict(),
                "crds": Vec::from_iter(self.crds.values().map(|answer| self.json(answer))),
                "notChecked": self.causes("", &self.not_checked),
                "notices": self.causes("", &self.notices),
            "notes": [NO_TRACE],
            });
            return write_out(&format!("{report:#}"));
        }
        let mut parts = match question {
            CheckQuestion::Overview => self.overview(),
            _ => self
                .crds
                .values()
                .map(|answer| self.in_full(answer, question))
                .collect(),
        };
        parts.push(self.labelled("Not checked", "", &self.not_checked));
        parts.push(self.labelled("Note", "", &self.notices));
        parts.push(vec![NO_TRACE.to_owned(), self.summary()]);
        parts.retain(|lines| !lines.is_empty());
        write_lines(&parts.join(&String::new()))
    }

    fn causes<'g>(
        &self,
        crd: &str,
        groups: impl IntoIterator<Item = &'g FindingGroup>,
    ) -> Vec<Cause> {
        let front_end = FrontEnd::Command {
            connection_flags: &self.connection_flags,
        };
        let wording = Wording {
            front_end,
            resource: crd,
        };
        groups
            .into_iter()
            .map(|group| group.cause(&wording))
            .collect()
    }

    fn labelled<'g>(
        &self,
        label: &str,
        crd: &str,
        groups: impl IntoIterator<Item = &'g FindingGroup>,
    ) -> Vec<String> {
        self.causes(crd, groups)
            .iter()
            .flat_map(|found| cause(label, found))
            .collect()
    }

    fn command(&self, step: &Step) -> Option<String> {
        Some(format!(
            "{}{}",
            step.command.as_ref()?,
            self.connection_flags
        ))
    }

    fn json(&self, answer: &Answer) -> Value {
        let step = |step: &Step| json!({"text": step.text, "command": self.command(step)});
        json!({
            "name": answer.name,
            "verdict": answer.verdict(),
            "storageVersion": answer.storage_version,
            "storedVersions": answer.stored_versions,
            "versions": answer.versions,
            "managers": answer.managers,
        "writers": answer.writers,
            "problems": self.causes(&answer.name, &answer.problems),
            "blockers": self.causes(&answer.name, &answer.blockers),
            "notChecked": self.causes(&answer.name, &answer.not_checked),
            "notices": self.causes(&answer.name, &answer.notices),
            "steps": Vec::from_iter(answer.steps.iter().map(step)),
        })
    }

    fn summary(&self) -> String {
        let safe = self
            .crds
            .values()
            .filter(|answer| answer.verdict() == Verdict::Safe)
            .count();
        let verdict = in_words(self.verdict());
        format!(
            "Verdict: {verdict}. CRDs that are safe: {safe} of {}.",
            self.crds.len()
        )
    }

    /// One row for each CRD that needs attention, and below, what a row cannot say.
    fn overview(&self) -> Vec<Vec<String>> {
        let (mut rows, mut details) = (Vec::new(), Vec::new());
        for answer in self
            .crds
            .values()
            .filter(|answer| answer.verdict() != Verdict::Safe)
        {
            let command = answer.steps.iter().find_map(|step| self.command(step));
            rows.push(vec![
                answer.name.clone(),
                listed(&answer.stored_versions),
                managers(&answer.managers),
                self.data_at_risk(answer),
                command.unwrap_or("see below".to_owned()),
            ]);
            let is_in_row = |group: &FindingGroup| {
                matches!(
                    group.finding.reason(),
                    Reason::StillStored | Reason::StillNamed
                )
            };
            let problems = answer.problems.iter().filter(|group| !is_in_row(group));
            let blockers = answer.blockers.iter().filter(|group| !is_loss(group));
            let lines = [
                self.labelled("Problem", &answer.name, problems),
                self.labelled("Blocker", &answer.name, blockers),
                self.labelled("Not checked", &answer.name, &answer.not_checked),
            ]
            .concat();
            if !lines.is_empty() {
                details.push([vec![answer.name.clone()], lines].concat());
            }
        }
        for answer in self.crds.values() {
            let is_reference = |group: &&FindingGroup| {
                matches!(group.finding, Finding::Reference(_) | Finding::Accepted(_))
            };
            let notes = self.labelled(
                "Note",
                &answer.name,
                answer.notices.iter().filter(is_reference),
            );
            if !notes.is_empty() {
                details.push([vec![answer.name.clone()], notes].concat());
            }
        }
        if rows
            .iter()
            .flatten()
            .any(|cell| cell.contains(" --retire "))
        {
            details.push(vec![RETIRING.to_owned()]);
        }
        if !rows.is_empty() {
            details.insert(
                0,
                table(
                    &["CRD", "STORED", "STALE ENTRIES", "DATA AT RISK", "NEXT"],
                    rows,
                ),
            );
        }
        details
    }

    fn data_at_risk(&self, answer: &Answer) -> String {
        let at_risk = self.causes(
            &answer.name,
            answer.blockers.iter().filter(|group| is_loss(group)),
        );
        let paths: BTreeSet<_> = at_risk.iter().flat_map(|cause| &cause.paths).collect();
        let paths = shortened_list(&Vec::from_iter(paths.into_iter().cloned()));
        let is_unknown = !answer.not_checked.is_empty() || !answer.blockers.iter().all(is_loss);
        match at_risk.iter().map(|cause| cause.count).sum() {
            0 if is_unknown => "not checked".to_owned(),
            0 => "-".to_owned(),
            1 => format!("{paths} (1 object)"),
            count => format!("{paths} ({count} objects)"),
        }
    }

    fn in_full(&self, answer: &Answer, question: CheckQuestion) -> Vec<String> {
        let mut lines = [
            self.labelled("Problem", &answer.name, &answer.problems),
            self.labelled("Blocker", &answer.name, &answer.blockers),
            self.labelled("Not checked", &answer.name, &answer.not_checked),
            self.labelled("Note", &answer.name, &answer.notices),
        ]
        .concat();
        lines.extend(writers(&answer.writers));
        for (number, step) in answer.steps.iter().enumerate() {
            lines.push(format!("  Step {}: {}", number + 1, step.text));
            lines.extend(self.command(step).map(|command| format!("    {command}")));
        }
        let heading = match (question, answer.verdict()) {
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
}

fn is_loss(group: &FindingGroup) -> bool {
    group.finding.reason() == Reason::WouldLoseData
}

fn shortened_list(paths: &[String]) -> String {
    const SHOWN: usize = 10;
    let more = (paths.len() > SHOWN).then_some("and more");
    listed(paths.iter().map(String::as_str).take(SHOWN).chain(more))
}

fn in_words(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Safe => "safe",
        Verdict::Unknown => "could not tell",
        Verdict::NotSafe => "not safe",
    }
}
