//! The report of `restow check`, as text or JSON.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use restow_crds::Cause;
use serde_json::{Value, json};

use super::{
    args::Format,
    output::{
        counted, described, listed, managers, section, write_json, write_paragraphs, writers,
    },
    reports::unseen,
    text::{Line, Tone, table},
};
use crate::{
    check::{Answer, CheckQuestion, Step, Verdict},
    plan::{Finding, FindingGroup, Invocation, Reason},
};

const NO_TRACE: &str = "Clients that only read leave no trace, and a converted manager can come \
                        back. --observe counts requests in apiserver_request_total, and the audit \
                        log names them.";
const RETIRING: &str =
    "Move every client off a version before you --retire it: one that still writes it can fail.";

pub struct Verdicts<'a> {
    pub crds: BTreeMap<String, Answer>,
    /// What concerns every CRD.
    pub not_checked: Vec<FindingGroup>,
    pub notices: Vec<FindingGroup>,
    pub is_observed: bool,
    pub invocation: &'a Invocation,
}

impl Verdicts<'_> {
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
            return write_json(&json!({
                "verdict": self.verdict(),
                "crds": Vec::from_iter(self.crds.values().map(|answer| self.json(answer))),
                "notChecked": self.causes("", &self.not_checked),
                "notices": self.causes("", &self.notices),
                "notes": [NO_TRACE],
            }));
        }
        let mut paragraphs = vec![vec![self.summary()], self.next_steps(question)];
        match question {
            CheckQuestion::Overview => {
                paragraphs.push(self.overview());
                paragraphs.extend(self.crds.values().map(|answer| self.in_short(answer)));
            }
            _ => paragraphs.extend(self.crds.values().map(|each| self.in_full(each, question))),
        }
        paragraphs.push(described(
            Tone::Doubtful,
            "Not checked",
            &self.causes("", &self.not_checked),
        ));
        paragraphs.push(described(
            Tone::Doubtful,
            "Note",
            &self.causes("", &self.notices),
        ));
        if self.calls_a_served_version_safe() && !self.is_observed {
            paragraphs.push(vec![Line::prose(NO_TRACE)]);
        }
        write_paragraphs(&paragraphs)
    }

    fn calls_a_served_version_safe(&self) -> bool {
        self.verdict() == Verdict::Safe
            && self.crds.values().any(|answer| answer.takes_served_version)
    }

    fn causes<'g>(
        &self,
        crd: &str,
        groups: impl IntoIterator<Item = &'g FindingGroup>,
    ) -> Vec<Cause> {
        let wording = self.invocation.wording(crd);
        groups
            .into_iter()
            .map(|group| group.cause(&wording))
            .collect()
    }

    fn command(&self, step: &Step) -> Option<String> {
        Some(self.invocation.command(step.command.as_ref()?))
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

    fn summary(&self) -> Line {
        let safe = self
            .crds
            .values()
            .filter(|answer| answer.verdict() == Verdict::Safe);
        let verdict = self.verdict();
        let (safe, all, unseen) = (safe.count(), self.crds.len(), unseen(&self.notices));
        Line::labelled(
            tone(verdict),
            format!("Verdict: {}.", in_words(verdict)),
            format!("CRDs that are safe: {safe} of {all}. {unseen}").trim_end(),
        )
    }

    fn next_steps(&self, question: CheckQuestion) -> Vec<Line> {
        let mut steps = Vec::from_iter(self.crds.values().flat_map(|answer| &answer.steps));
        let lines = if matches!(question, CheckQuestion::Overview) {
            let commands = Vec::from_iter(steps.iter().filter_map(|step| self.command(step)));
            let retires = commands
                .iter()
                .any(|command| command.contains(" --retire "));
            let commands = commands.iter().map(Line::verbatim);
            commands
                .chain(retires.then(|| Line::prose(RETIRING)))
                .collect()
        } else {
            if matches!(question, CheckQuestion::Release(_)) {
                steps = Step::of_whole_release(steps);
            }
            let lines = steps.iter().zip(1..).flat_map(|(step, number)| {
                let command = self
                    .command(step)
                    .map(|command| Line::verbatim(command).indented());
                [Line::prose(format!("Step {number}: {}", step.text))]
                    .into_iter()
                    .chain(command)
            });
            lines.collect()
        };
        section(Line::heading("What to do:"), lines)
    }

    /// One row for each CRD that needs attention.
    fn overview(&self) -> Vec<Line> {
        let row = |answer: &Answer| {
            let entries: i64 = answer.managers.iter().map(|row| row.entries).sum();
            vec![
                answer.name.clone(),
                listed(&answer.stored_versions),
                entries.to_string(),
                data_at_risk(answer),
            ]
        };
        let unsafe_ones = self
            .crds
            .values()
            .filter(|answer| answer.verdict() != Verdict::Safe);
        table(
            &["CRD", "STORED", "STALE ENTRIES", "DATA AT RISK"],
            unsafe_ones.map(row),
        )
    }

    /// What a row of the overview cannot say.
    fn in_short(&self, answer: &Answer) -> Vec<Line> {
        let (name, mut lines) = (&answer.name, Vec::new());
        if answer.verdict() != Verdict::Safe {
            if !answer.managers.is_empty() {
                let managers = managers(&answer.managers);
                lines.push(Line::prose(format!(
                    "Stale managedFields entries: {managers}"
                )));
            }
            let at_risk = self.causes(name, answer.blockers.iter().filter(|group| is_loss(group)));
            let paths = BTreeSet::from_iter(at_risk.iter().flat_map(|cause| &cause.paths));
            if !paths.is_empty() {
                lines.push(Line::prose(format!(
                    "Data at risk: {}",
                    shortened_list(paths)
                )));
            }
            let is_in_row = |group: &FindingGroup| {
                matches!(
                    group.finding.reason(),
                    Reason::StillStored | Reason::StillNamed
                )
            };
            let problems = answer.problems.iter().filter(|group| !is_in_row(group));
            let blockers = answer.blockers.iter().filter(|group| !is_loss(group));
            lines.extend(described(
                Tone::Bad,
                "Problem",
                &self.causes(name, problems),
            ));
            lines.extend(described(
                Tone::Bad,
                "Blocker",
                &self.causes(name, blockers),
            ));
            lines.extend(described(
                Tone::Doubtful,
                "Not checked",
                &self.causes(name, &answer.not_checked),
            ));
        }
        let references = answer
            .notices
            .iter()
            .filter(|group| matches!(group.finding, Finding::Reference(_) | Finding::Accepted(_)));
        lines.extend(described(
            Tone::Doubtful,
            "Note",
            &self.causes(name, references),
        ));
        section(Line::heading(name), lines)
    }

    fn in_full(&self, answer: &Answer, question: CheckQuestion) -> Vec<Line> {
        let name = &answer.name;
        let lines = [
            described(Tone::Bad, "Problem", &self.causes(name, &answer.problems)),
            described(Tone::Bad, "Blocker", &self.causes(name, &answer.blockers)),
            described(
                Tone::Doubtful,
                "Not checked",
                &self.causes(name, &answer.not_checked),
            ),
            described(Tone::Doubtful, "Note", &self.causes(name, &answer.notices)),
            writers(&answer.writers),
        ]
        .concat();
        let verdict = match (question, answer.verdict()) {
            (CheckQuestion::Remove(versions), Verdict::Safe) => {
                format!("removable: {}", listed(versions))
            }
            (CheckQuestion::Remove(versions), Verdict::NotSafe) => {
                format!("not safe to remove {}", listed(versions))
            }
            (_, Verdict::Safe) if lines.is_empty() => return lines,
            (_, verdict) => in_words(verdict).to_owned(),
        };
        let heading = Line::labelled(Tone::Plain, format!("{name}:"), verdict);
        [heading]
            .into_iter()
            .chain(lines.into_iter().map(Line::indented))
            .collect()
    }
}

fn data_at_risk(answer: &Answer) -> String {
    let at_risk = answer.blockers.iter().filter(|group| is_loss(group));
    let is_unknown = !answer.not_checked.is_empty() || !answer.blockers.iter().all(is_loss);
    match at_risk.map(|group| group.count as usize).sum() {
        0 if is_unknown => "not checked".to_owned(),
        0 => "-".to_owned(),
        count => counted(count, "object"),
    }
}

fn is_loss(group: &FindingGroup) -> bool {
    group.finding.reason() == Reason::WouldLoseData
}

fn shortened_list(paths: BTreeSet<&String>) -> String {
    const SHOWN: usize = 10;
    let more = (paths.len() > SHOWN).then_some("and more");
    listed(
        paths
            .into_iter()
            .map(String::as_str)
            .take(SHOWN)
            .chain(more),
    )
}

fn in_words(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Safe => "safe",
        Verdict::Unknown => "could not tell",
        Verdict::NotSafe => "not safe",
    }
}

fn tone(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Safe => Tone::Good,
        Verdict::Unknown => Tone::Doubtful,
        Verdict::NotSafe => Tone::Bad,
    }
}
