//! The report of `restow check`, as text or JSON.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use restow_core::findings::{Finding, FindingGroup, Flag, Invocation, Reason, Weight};
use restow_crds::Cause;
use restow_engine::jobs::check::{Advice, Answer, CheckQuestion, Verdict};
use serde_json::{Value, json};

use super::{
    args::{CheckArgs, Format},
    output::{counted, listed, managers, write_json},
    report::{
        Cell, Ending, Found, Label, TextReport, as_text, drafts, flags_for, some_of, summary,
        text::{Line, Tone, section, table},
        unseen, writers,
    },
};

const NO_TRACE: &str = "Clients that only read leave no trace, and a converted manager can come \
                        back. --observe counts requests in apiserver_request_total, and the audit \
                        log names them.";
const OVERVIEW: [&str; 4] = ["CRD", "STORED", "STALE ENTRIES", "DATA AT RISK"];
const WRITERS_SHOWN: usize = 10;
const RETIRING: &str =
    "First move every client off the old versions: one that still writes them can fail.";

/// What a check has found for every CRD, ready to be printed.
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

    pub fn print(&self, question: CheckQuestion, arguments: &CheckArgs) -> io::Result<()> {
        if arguments.output == Format::Json {
            return write_json(&json!({
                "verdict": self.verdict(),
                "crds": Vec::from_iter(self.crds.values().map(|answer| self.json(answer))),
                "notChecked": self.causes("", &self.not_checked),
                "notices": self.causes("", &self.notices),
            }));
        }
        let is_overview = matches!(question, CheckQuestion::Overview);
        let shared = [
            (Label::NotChecked, &self.not_checked),
            (Label::Note, &self.notices),
        ];
        let shared = Vec::from_iter(labelled("", shared));
        let mut in_full = match is_overview {
            true => vec![table(&OVERVIEW, self.rows().map(Cell::row))],
            false => Vec::new(),
        };
        in_full.extend(self.crds.values().map(|answer| match is_overview {
            true => self.in_short(answer),
            false => self.in_full(answer, question),
        }));
        in_full.push(Found::lines(self.invocation, shared.clone()));
        let of_crds = self.crds.values().flat_map(|answer| match is_overview {
            true => beyond_the_row(answer),
            false => all_of(answer),
        });
        let findings = Vec::from_iter(of_crds.chain(shared));
        let mut verdict = vec![self.summary()];
        if self.calls_a_served_version_safe() && !self.is_observed {
            verdict.insert(0, Line::prose(NO_TRACE));
        }
        verdict.splice(0..0, drafts(self.crds.values().map(|answer| &answer.draft)));
        let steps = self.next_steps(question, &findings);
        let report = TextReport {
            invocation: self.invocation,
            in_full,
            summary: match is_overview {
                true => [summary(&OVERVIEW, self.rows()), self.stale_managers()].concat(),
                false => self.first_writers(),
            },
            findings,
            verdict,
            ending: match steps.is_empty() {
                true => Ending::SameCommand(&|flag| {
                    matches!(flag, Flag::AllowLoss(_) | Flag::Accept(_))
                }),
                false => Ending::Steps(steps),
            },
        };
        report.print(arguments.verbose)
    }

    fn stale_managers(&self) -> Vec<Line> {
        let rows = self.crds.values().flat_map(|answer| &answer.managers);
        let managers = BTreeSet::from_iter(rows.map(|row| row.manager.clone()));
        let names = some_of(managers.iter().cloned(), managers.len());
        let sentence = Line::prose(format!(
            "Managers with stale managedFields entries: {names}"
        ));
        Vec::from_iter((!managers.is_empty()).then_some(sentence))
    }

    /// Those that have not moved come first.
    fn first_writers(&self) -> Vec<Line> {
        let mut all = Vec::from_iter(self.crds.values().flat_map(|it| &it.writers).cloned());
        all.sort_by_key(|writer| writer.moved_to.is_some());
        let more = all.split_off(all.len().min(WRITERS_SHOWN)).len();
        let rest = (more > 0).then(|| Line::prose(format!("--verbose prints {more} more.")));
        writers(&all).into_iter().chain(rest).collect()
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

    fn command(&self, step: &Advice) -> Option<String> {
        Some(self.invocation.command(step.command.as_ref()?))
    }

    fn json(&self, answer: &Answer) -> Value {
        let step = |step: &Advice| json!({"text": step.text, "command": self.command(step)});
        json!({
            "name": answer.name,
            "verdict": answer.verdict(),
            "storageVersion": answer.storage_version,
            "storedVersions": answer.stored_versions,
            "versions": answer.versions,
            "writers": answer.writers,
            "problems": self.causes(&answer.name, &answer.problems),
            "blockers": self.causes(&answer.name, &answer.blockers),
            "notChecked": self.causes(&answer.name, &answer.not_checked),
            "notices": self.causes(&answer.name, &answer.notices),
            "draftConversion": as_text(&answer.draft),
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

    fn next_steps(&self, question: CheckQuestion, findings: &[Found]) -> Vec<Line> {
        let is_release = matches!(question, CheckQuestion::Release(_));
        let of_crds = self.crds.values();
        // One upgrade takes all CRDs of a release, and so the flags for all of them.
        let advice: Vec<(Option<&str>, &Advice)> = match is_release {
            true => Advice::of_whole_release(of_crds.flat_map(|it| &it.steps).collect())
                .into_iter()
                .map(|step| (None, step))
                .collect(),
            false => of_crds
                .flat_map(|it| it.steps.iter().map(|step| (Some(it.name.as_str()), step)))
                .collect(),
        };
        let takes = |flag: &Flag| match flag {
            Flag::Accept(_) | Flag::DropWebhook => is_release,
            _ => matches!(flag, Flag::AllowLoss(_)),
        };
        let (moves, steps): (Vec<_>, Vec<_>) =
            advice.into_iter().partition(|(_, step)| step.moves_clients);
        let mut lines = Vec::from_iter(moves.first().map(|_| Line::prose(RETIRING)));
        for (crd, step) in steps {
            let is_own_command = step
                .command
                .as_ref()
                .is_some_and(|it| it.starts_with("restow "));
            let blockers = findings.iter().filter(|found| {
                is_own_command
                    && found.label != Label::Note
                    && crd.is_none_or(|crd| crd == found.crd)
            });
            let (flags, gives_up) = flags_for(&Vec::from_iter(blockers.copied()), &takes);
            if step.command.is_none()
                || !flags.is_empty()
                || !matches!(question, CheckQuestion::Overview)
            {
                lines.push(Line::prose(format!("{} {gives_up}", step.text)));
            }
            let command = self.command(step);
            lines.extend(command.map(|command| Line::verbatim(command + &flags).indented()));
        }
        lines
    }

    /// One row of the overview for each CRD that needs attention.
    fn rows(&self) -> impl Iterator<Item = (&str, Vec<Cell>)> {
        let all = self.crds.values();
        all.filter(|answer| answer.verdict() != Verdict::Safe)
            .map(|answer| {
                let cells = vec![
                    Cell::Text(listed(&answer.stored_versions)),
                    Cell::Count(answer.managers.iter().map(|row| row.entries).sum()),
                    Cell::Text(data_at_risk(answer)),
                ];
                (answer.name.as_str(), cells)
            })
    }

    /// What a row of the overview cannot say.
    fn in_short(&self, answer: &Answer) -> Vec<Line> {
        let mut lines = Found::lines(self.invocation, beyond_the_row(answer));
        if answer.verdict() != Verdict::Safe && !answer.managers.is_empty() {
            let managers = managers(&answer.managers);
            lines.push(Line::prose(format!(
                "Stale managedFields entries: {managers}"
            )));
        }
        section(Line::heading(&answer.name), lines)
    }

    fn in_full(&self, answer: &Answer, question: CheckQuestion) -> Vec<Line> {
        let name = &answer.name;
        let lines = [
            Found::lines(self.invocation, all_of(answer)),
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

fn labelled<'a>(
    crd: &'a str,
    lists: impl IntoIterator<Item = (Label, &'a Vec<FindingGroup>)>,
) -> impl Iterator<Item = Found<'a>> {
    let found = move |(label, groups): (Label, &'a Vec<_>)| {
        groups.iter().map(move |group| Found { crd, label, group })
    };
    lists.into_iter().flat_map(found)
}

fn all_of(answer: &Answer) -> Vec<Found<'_>> {
    let lists = [
        (Label::Problem, &answer.problems),
        (Label::Blocker, &answer.blockers),
        (Label::NotChecked, &answer.not_checked),
        (Label::Note, &answer.notices),
    ];
    labelled(&answer.name, lists).collect()
}

/// An overview leaves out what its row says, and the notes that only a migration would bring.
fn beyond_the_row(answer: &Answer) -> Vec<Found<'_>> {
    let mut all = all_of(answer);
    all.retain(|Found { label, group, .. }| match label {
        Label::Note => {
            group.weight == Weight::Accepted
                || matches!(
                    group.finding,
                    Finding::Reference(_) | Finding::PlainWrite(_) | Finding::Removal(_)
                )
        }
        _ if answer.verdict() == Verdict::Safe => false,
        _ => !matches!(
            group.finding.reason(),
            Reason::StillStored | Reason::StillNamed
        ),
    });
    all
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
