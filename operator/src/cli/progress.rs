//! Progress on standard error: bars on a terminal, plain lines elsewhere.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    rc::Rc,
    time::{Duration, Instant},
};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use restow_core::findings::{EntryFinding, Finding, FindingGroup, Restoration};
use restow_engine::{
    cluster::Observer,
    migration::{ProgressReporter, Snapshot},
};

use super::output::say;

const LINE_EVERY: Duration = Duration::from_secs(5);

/// A few requests that take long are a server in trouble, which the report tells.
const REQUESTS_FOR_A_LINE: u64 = 20;

thread_local! {
    /// When the user last saw any progress.
    static LAST_SHOWN: Cell<Instant> = Cell::new(Instant::now());
}

/// Shows the commands' progress. Unless it is verbose, CRDs that have the same news share a line.
pub struct Progress {
    bars: MultiProgress,
    told: Rc<Told>,
}

/// The news so far. `None` if each CRD tells its own.
struct Told(Option<RefCell<BTreeSet<String>>>);

/// Counts requests aloud in any stage that has shown nothing for a while.
pub fn heartbeat() -> Observer {
    let (answered, told) = (Cell::new(0), Cell::new(0));
    LAST_SHOWN.set(Instant::now());
    Box::new(move |_, result, _| {
        answered.set(answered.get() + u64::from(result == "ok"));
        if is_line_due() && answered.get() >= told.get() + REQUESTS_FOR_A_LINE {
            told.set(answered.get());
            LAST_SHOWN.set(Instant::now());
            say(&format!("still at work, after {} requests", answered.get()));
        }
    })
}

fn is_line_due() -> bool {
    LAST_SHOWN.get().elapsed() > LINE_EVERY
}

impl Told {
    fn tell(&self, crd: &str, news: &str) {
        let is_new = |told: &RefCell<BTreeSet<_>>| told.borrow_mut().insert(news.to_owned());
        if self.0.as_ref().is_none_or(is_new) {
            LAST_SHOWN.set(Instant::now());
            say(&format!("{crd}: {news}"));
        }
    }
}

struct Line {
    crd: String,
    bar: ProgressBar,
    told: Rc<Told>,
    /// The last plain line.
    printed: String,
    /// The objects whose damage has been told.
    damaged: BTreeSet<String>,
}

impl ProgressReporter for Progress {
    fn tell(&self, crd: &str, news: &str) {
        self.bars.suspend(|| self.told.tell(crd, news));
    }

    fn follow(&self, crd: &str) -> Box<dyn Fn(Snapshot)> {
        let line = RefCell::new(self.line(crd));
        Box::new(move |snapshot| line.borrow_mut().show(&snapshot))
    }
}

impl Progress {
    pub fn new(is_verbose: bool) -> Self {
        Self {
            bars: MultiProgress::new(),
            told: Rc::new(Told((!is_verbose).then(RefCell::default))),
        }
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
            bar: self.bars.add(bar),
            told: self.told.clone(),
            printed: String::new(),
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
            LAST_SHOWN.set(Instant::now());
        } else if self.printed != text {
            // A wait is told at once, and a count just before the heartbeat would be.
            let is_due = LAST_SHOWN.get().elapsed() > LINE_EVERY - Duration::from_secs(1);
            if is_due || (self.printed.is_empty() && !snapshot.waiting_for.is_empty()) {
                self.told.tell(&self.crd, &text);
                self.printed = text;
            }
        }
    }
}
