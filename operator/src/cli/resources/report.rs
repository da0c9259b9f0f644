//! The report of `restow migrate --resource`, as text or JSON.

use std::collections::BTreeMap;

use restow_core::{
    findings::{ALL_SERVERS, Finding, FindingGroup, Flag, Invocation, Reason},
    model::Mode,
};
use restow_crds::State;
use restow_engine::{
    cluster::Failure,
    migration::{Snapshot, resources::SkipReason},
};
use serde_json::json;

use crate::cli::{
    Exit,
    migration_report::Printer,
    output::{counted, listed},
    report::{
        Cell, Ending, Found, TextReport, summary,
        text::{Line, section, table},
        verdict,
    },
};

const NOT_DONE: &str = "Keep any old key.";

/// What is known of the keys that the swept objects are under.
pub enum Keys {
    /// No EncryptionConfiguration was given.
    Unknown,
    /// Holds the blocker, unless the run was stopped.
    Unconfirmed(Option<Finding>),
    AsConfigured {
        /// The API servers for which there is only the user's word.
        vouched: Vec<String>,
        /// The resources that the file does not encrypt.
        plain: Vec<String>,
    },
}

/// What the sweeps of one resource have come to.
#[derive(Default)]
pub struct Swept {
    /// Counts as rewritten only what the server wrote.
    pub snapshot: Snapshot,
    pub current: i64,
}

impl Swept {
    /// `None` for a CRD that was deleted meanwhile, with its objects.
    pub fn of(result: Result<Snapshot, Failure>) -> Option<Self> {
        let mut snapshot = match result {
            Ok(snapshot) => snapshot,
            Err(Failure::Deleted) => return None,
            Err(Failure::Stopped) => Snapshot {
                state: State::Stopped,
                ..Snapshot::default()
            },
            Err(failure) => Snapshot {
                state: State::Blocked,
                findings: vec![failure.finding().into()],
                ..Snapshot::default()
            },
        };
        let told = snapshot
            .findings
            .extract_if(.., |group| group.finding.reason() == Reason::AlreadyCurrent);
        let current = told.map(|group| group.count).sum();
        snapshot.objects.rewritten -= current;
        // A trim is no part of this.
        snapshot
            .findings
            .retain(|group| group.finding.reason() != Reason::UnprovenTrim);
        Some(Self { snapshot, current })
    }

    pub fn is_clear(&self) -> bool {
        matches!(self.snapshot.state, State::Done | State::Due)
    }

    pub fn written(&self) -> i64 {
        self.snapshot.objects.rewritten
    }

    /// With what an earlier sweep of this run wrote and noticed.
    pub fn after(mut self, earlier: Self) -> Self {
        let written_earlier = earlier.written().min(self.current);
        self.snapshot.objects.rewritten += written_earlier;
        self.current -= written_earlier;
        let (now, earlier) = (&mut self.snapshot, earlier.snapshot);
        now.converted_managers.extend(earlier.converted_managers);
        for notice in earlier.findings {
            if !now.findings.iter().any(|it| it.finding == notice.finding) {
                now.findings.push(notice);
            }
        }
        self
    }
}

/// What `migrate --resource` has done, and what that shows about keys.
pub struct ResourcesReport {
    pub swept: BTreeMap<String, Swept>,
    pub keys: Keys,
    pub skipped: BTreeMap<String, SkipReason>,
    pub invocation: Invocation,
    pub mode: Mode,
}

impl ResourcesReport {
    fn printer(&self) -> Printer<'_> {
        Printer {
            invocation: &self.invocation,
            mode: self.mode,
        }
    }

    /// It holds for every resource.
    pub fn blocker_of_keys(&self) -> Vec<FindingGroup> {
        match &self.keys {
            Keys::Unconfirmed(Some(blocker)) => vec![blocker.clone().into()],
            _ => Vec::new(),
        }
    }

    fn state_of(&self, swept: &Swept) -> State {
        match self.keys {
            Keys::Unconfirmed(Some(_)) => State::Blocked,
            Keys::Unconfirmed(None) => State::Stopped,
            _ => swept.snapshot.state,
        }
    }

    fn claim(&self, exit: Exit) -> String {
        let Keys::AsConfigured { vouched, plain } = &self.keys else {
            return match exit {
                Exit::Done => {
                    "The API server has stored every object of these resources anew, or takes it \
                     for current. This says nothing about keys: for that, pass --encryption-config."
                }
                _ => NOT_DONE,
            }
            .to_owned();
        };
        if exit != Exit::Done {
            return NOT_DONE.to_owned();
        }
        let mut claim = "The API servers have loaded this file, and no object of these resources \
                         is left under an old key."
            .to_owned();
        match &vouched[..] {
            [] => {}
            [all] if all == ALL_SERVERS => claim += " For the servers, that rests on your word.",
            names => claim += &format!(" For {}, that rests on your word.", listed(names)),
        }
        if !plain.is_empty() {
            claim += &format!(" The file leaves these in plain text: {}.", listed(plain));
        }
        claim
    }

    pub fn json(&self) -> serde_json::Value {
        let resource = |(name, swept): (&String, &Swept)| {
            let mut snapshot = swept.snapshot.clone();
            snapshot.state = self.state_of(swept);
            snapshot.findings.extend(self.blocker_of_keys());
            let mut report = self.printer().json(name, &snapshot);
            report["objects"]["current"] = json!(swept.current);
            report
        };
        let skipped = self
            .skipped
            .iter()
            .map(|(name, reason)| json!({"name": name, "reason": reason}));
        json!({
            "dryRun": self.mode == Mode::DryRun,
            "crds": Vec::from_iter(self.swept.iter().map(resource)),
            "skipped": Vec::from_iter(skipped),
            "keysConfirmed": self.mode == Mode::Write
                && matches!(self.keys, Keys::AsConfigured { .. })
                && self.swept.values().all(Swept::is_clear),
        })
    }

    pub fn text<'t>(&'t self, exit: Exit, of_keys: &'t [FindingGroup]) -> TextReport<'t> {
        let is_unswept = |each: &Swept| each.snapshot.state == State::Settling;
        let has_begun = !self.swept.values().all(is_unswept);
        let (shown, empty): (Vec<_>, Vec<_>) = (self.swept.iter().filter(|_| has_begun))
            .partition(|(_, each)| each.snapshot.objects.total > 0 || !each.is_clear());
        let rows = || {
            shown
                .iter()
                .map(|(name, swept @ Swept { snapshot, current })| {
                    let objects = snapshot.objects;
                    let counts = [
                        objects.total,
                        objects.rewritten,
                        *current,
                        objects.remaining,
                    ];
                    let state = Cell::Text(format!("{:?}", self.state_of(swept)));
                    (
                        name.as_str(),
                        [state].into_iter().chain(counts.map(Cell::Count)).collect(),
                    )
                })
        };
        let header = ["RESOURCE", "STATE", "OBJECTS", "WRITTEN", "CURRENT", "LEFT"];
        let mut overview = table(&header, rows().map(Cell::row));
        if !empty.is_empty() {
            let empty = counted(empty.len(), "resource");
            overview.push(Line::prose(format!("{empty} had no objects.")));
        }
        let details = shown.iter().map(|(name, Swept { snapshot, .. })| {
            let causes = Found::lines(&self.invocation, Found::all(name, &snapshot.findings));
            let lines = [causes, self.printer().entries(snapshot)];
            section(Line::heading(name), lines.concat())
        });
        let head = [
            Found::lines(&self.invocation, Found::all("", of_keys)),
            overview,
        ];
        let found = shown
            .iter()
            .flat_map(|(name, each)| Found::all(name, &each.snapshot.findings));
        TextReport {
            invocation: &self.invocation,
            in_full: head
                .into_iter()
                .chain(details)
                .chain([self.skipped_lines()])
                .collect(),
            summary: [summary(&header, rows()), self.skipped_lines()].concat(),
            findings: Found::all("", of_keys).chain(found).collect(),
            verdict: verdict(exit, self.mode, &self.claim(exit), ""),
            ending: Ending::SameCommand(&|flag| matches!(flag, Flag::AllowLoss(_))),
        }
    }

    fn skipped_lines(&self) -> Vec<Line> {
        let reasons = [
            (SkipReason::NotStored, "They cannot be listed and patched"),
            (
                SkipReason::Aggregated,
                "Extension servers store them, with keys of their own",
            ),
            (
                SkipReason::NotServed,
                "The server does not serve them, so any objects that etcd has of them are left",
            ),
        ];
        let lines = reasons.into_iter().filter_map(|(reason, why)| {
            let names = Vec::from_iter(
                self.skipped
                    .iter()
                    .filter(|(_, each)| **each == reason)
                    .map(|(name, _)| name),
            );
            (!names.is_empty()).then(|| Line::prose(format!("{why}: {}", listed(names))))
        });
        section(Line::heading("Skipped"), lines.collect())
    }
}
