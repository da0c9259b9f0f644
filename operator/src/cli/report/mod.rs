//! The one layout of every command's text: what came of it, then the verdict, then what to run.

mod causes;
mod next_command;
mod summary;
pub mod text;

use std::io;

use restow_core::{
    findings::{FindingGroup, Flag, Invocation},
    model::Mode,
};

use self::text::{Line, Tone, height, render};
use super::{
    Exit,
    output::{counted, write_out},
};

pub use self::{
    causes::{Found, Label, some_of},
    next_command::flags_for,
    summary::{Cell, summary, writers},
};

/// The most that a run which succeeds prints, unless the user asks for more.
const SCREEN: usize = 40;
/// For the line that says what is left out.
const ROOM_FOR_HINT: usize = 4;

/// A command's report in a long and a short form, of which one is printed.
pub struct TextReport<'a> {
    pub invocation: &'a Invocation,
    /// All that there is to say, CRD by CRD.
    pub in_full: Vec<Vec<Line>>,
    /// The outcome in a few lines, however many CRDs there are.
    pub summary: Vec<Line>,
    pub findings: Vec<Found<'a>>,
    pub verdict: Vec<Line>,
    pub ending: Ending<'a>,
}

/// What follows the verdict of a report that has blockers.
pub enum Ending<'a> {
    /// The same command again, with those of the remedies' flags that it takes.
    SameCommand(&'a dyn Fn(&Flag) -> bool),
    /// The steps of a check. Its summary is shown beside the blockers too.
    Steps(Vec<Line>),
}

impl TextReport<'_> {
    pub fn print(self, is_verbose: bool) -> io::Result<()> {
        write_out(&render(&self.paragraphs(is_verbose)))
    }

    fn paragraphs(self, is_verbose: bool) -> Vec<Vec<Line>> {
        let (notes, blockers): (Vec<_>, Vec<_>) =
            (self.findings.iter().copied()).partition(|found| found.label == Label::Note);
        let (end, summary) = match &self.ending {
            Ending::Steps(steps) => ([&self.verdict[..], steps].concat(), self.summary),
            _ if blockers.is_empty() => (self.verdict, self.summary),
            Ending::SameCommand(takes) => {
                let command = next_command::lines(self.invocation, &blockers, takes);
                ([self.verdict, command].concat(), Vec::new())
            }
        };
        let in_full = [&self.in_full[..], std::slice::from_ref(&end)].concat();
        if is_verbose || (blockers.is_empty() && height(&in_full) <= SCREEN) {
            return in_full;
        }
        let mut paragraphs = vec![summary];
        if blockers.is_empty() {
            let mut left_out = Vec::new();
            for (reason, lines) in causes::grouped(self.invocation, &notes) {
                paragraphs.push(lines);
                if height(&[&paragraphs[..], std::slice::from_ref(&end)].concat()) + ROOM_FOR_HINT
                    > SCREEN
                {
                    paragraphs.pop();
                    left_out.push(reason.to_string());
                }
            }
            paragraphs.push(vec![hint(left_out)]);
        } else {
            let left = notes
                .into_iter()
                .filter(|it| it.group.finding.tells_what_is_left());
            let shown = Vec::from_iter(blockers.into_iter().chain(left));
            let grouped = causes::grouped(self.invocation, &shown);
            paragraphs.extend(grouped.into_iter().map(|(_, lines)| lines));
        }
        paragraphs.push(end);
        paragraphs
    }
}

fn hint(mut left_out: Vec<String>) -> Line {
    left_out.dedup();
    Line::prose(match &left_out[..] {
        [] => "--verbose prints the details of each CRD.".to_owned(),
        _ => format!(
            "--verbose prints the details of each CRD, and these notes: {}.",
            causes::some_of(left_out.iter().cloned(), left_out.len())
        ),
    })
}

/// `so_far` says how far the command has come, and `caveats` what the verdict does not cover.
pub fn verdict(exit: Exit, mode: Mode, so_far: &str, caveats: &str) -> Vec<Line> {
    let (tone, label) = match (exit, mode) {
        (Exit::Done, Mode::Write) => (Tone::Good, "Done."),
        (Exit::Done, _) => (Tone::Good, "Nothing blocks."),
        (_, Mode::Write) => (Tone::Bad, "Not done."),
        _ => (Tone::Bad, "Blocked."),
    };
    let text = match mode {
        Mode::Write => so_far,
        _ => "This was a dry run. Nothing was changed.",
    };
    vec![Line::labelled(
        tone,
        label,
        [text, caveats].join(" ").trim(),
    )]
}

/// A sentence about the kinds that a search for references could not list. Empty if there is none.
pub fn unseen(found: &[FindingGroup]) -> String {
    let is_unsearched = |group: &&FindingGroup| group.finding.is_about_unsearched_kinds();
    let unsearched = found.iter().filter(is_unsearched);
    let kinds = Vec::from_iter(unsearched.flat_map(|group| &group.objects));
    let hides_helm = |kind: &&String| ["secrets", "configmaps"].contains(&kind.as_str());
    let in_kinds = format!("the owner references in {}", counted(kinds.len(), "kind"));
    match kinds.iter().any(hides_helm) {
        _ if kinds.is_empty() => String::new(),
        true => format!("Helm's records were not seen, and nor were {in_kinds}."),
        false => format!("restow has not seen {in_kinds}."),
    }
}

/// The Conversions that may keep the values which a release drops.
pub fn drafts<'d>(of_crds: impl Iterator<Item = &'d Vec<String>>) -> Vec<Line> {
    let separator = ["---".to_owned()];
    let documents = of_crds.filter(|lines| !lines.is_empty());
    let lines = Vec::from_iter(
        documents
            .flat_map(|lines| separator.iter().chain(lines))
            .map(Line::verbatim),
    );
    if lines.is_empty() {
        return lines;
    }
    let advice = "If the release has only moved these values, say where in a Conversion, and pass that \
                  with another -f. This draft is a guess from the schemas, so hold it against the \
                  release notes first.";
    [vec![Line::prose(advice)], lines, vec![Line::default()]].concat()
}

/// A draft, as JSON has it.
pub fn as_text(lines: &[String]) -> Option<String> {
    (!lines.is_empty()).then(|| lines.join("\n") + "\n")
}
