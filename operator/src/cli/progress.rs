//! Progress on standard error: bars on a terminal, plain lines elsewhere.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    time::{Duration, Instant},
};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use super::output::say;
use crate::{
    completion::Audience,
    migration::Snapshot,
    plan::{EntryFinding, Finding, FindingGroup, Restoration},
};

const LINE_EVERY: Duration = Duration::from_secs(5);

pub struct Progress(MultiProgress);

struct Line {
    crd: String,
    bar: ProgressBar,
    /// The last plain line, and when it was printed.
    printed: Option<(String, Instant)>,
    /// The objects whose damage has been told.
    damaged: BTreeSet<String>,
}

impl Audience for Progress {
    fn tell(&self, crd: &str, news: &str) {
        self.0.suspend(|| say(&format!("{crd}: {news}")));
    }

    fn follow(&self, crd: &str) -> Box<dyn Fn(Snapshot)> {
        let line = RefCell::new(self.line(crd));
        Box::new(move |snapshot| line.borrow_mut().show(&snapshot))
    }
}

impl Progress {
    pub fn new() -> Self {
        Self(MultiProgress::new())
    }

    fn line(&self, crd: &str) -> Line {
        let style = ProgressStyle::with_template("{prefix} {bar:24} {wide_msg}")
            .expect("a constant template");
        let bar = ProgressBar::new(1)
            .with_style(style)
            .with_prefix(crd.to_owned())
            .with_finish(ProgressFinish::AndClear);
        Line {
            crd: crd.to_owned(),
            bar: self.0.add(bar),
            printed: None,
            damaged: BTreeSet::new(),
        }
    }
}

impl Line {
    /// At once, since a second signal ends restow before its report.
    fn tell_of_damage(&mut self, snapshot: &Snapshot) {
        let is_under_way = |group: &&FindingGroup| {
            matches!(
                group.finding,
                Finding::Entry(EntryFinding::EntriesDamaged {
                    restoration: Restoration::UnderWay,
                    ..
                })
            )
        };
        for object in snapshot
            .findings
            .iter()
            .filter(is_under_way)
            .flat_map(|group| &group.objects)
        {
            if self.damaged.insert(object.clone()) {
                let line = format!(
                    "{}: a write damaged the managedFields entries of {object}. Putting them back",
                    self.crd
                );
                self.bar.suspend(|| say(&line));
            }
        }
    }

    fn show(&mut self, snapshot: &Snapshot) {
        self.tell_of_damage(snapshot);
        let objects = snapshot.objects;
        let done = objects.total - objects.remaining + objects.blocked;
        let text = match snapshot.waiting_for.as_str() {
            "" if objects.total == 0 => return,
            "" => format!(
                "{done} of {} objects, {} rewritten, {} blocked",
                objects.total, objects.rewritten, objects.blocked
            ),
            what => format!("waiting for {what}"),
        };
        if !self.bar.is_hidden() {
            self.bar.set_length(objects.total.max(1).unsigned_abs());
            self.bar.set_position(done.max(0).unsigned_abs());
            self.bar.set_message(text);
        } else if self
            .printed
            .as_ref()
            .is_none_or(|(last, at)| *last != text && at.elapsed() > LINE_EVERY)
        {
            say(&format!("{}: {text}", self.crd));
            self.printed = Some((text, Instant::now()));
        }
    }
}
