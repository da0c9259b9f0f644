//! One migration that is held still now and then, so that a fault strikes in the middle of its
//! sweep.

use std::{
    sync::Mutex,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use rand::{SeedableRng, rngs::StdRng};

use super::churn::Expected;
use crate::prelude::*;

/// Three pages.
const OBJECTS: usize = 130;
/// The late server lags by less than `--settle`.
const FLAGS: &str = "--retire v1 --settle 4s --concurrency 4 --patience 1m";
const LAG: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    KillRestow,
    RestartApiServer,
    RestartEtcd,
    ExpireTokens,
    Hang,
    LoseReplies,
    RotateCredentials,
    FlipStorage,
    RecreateCrd,
    Churn,
    LateSwitch,
    SecondRestow,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cast {
    /// `restow run` in place of `restow migrate`.
    pub operator: bool,
    /// `restow upgrade` to a release that has v2 alone, in place of either.
    pub upgrade: bool,
    pub webhook: bool,
    pub seed: u64,
}

pub struct Trial<'a> {
    cast: Cast,
    pub widgets: Arc<Kind>,
    pub restow: Restow,
    running: Running,
    rivals: Vec<Running>,
    turnstile: Turnstile,
    pub late: Option<&'a LateServer>,
    expected: Arc<Mutex<Expected>>,
    churn: Option<(Arc<AtomicBool>, JoinHandle<()>)>,
    /// The revision of etcd up to which no trim came early.
    audited: i64,
    /// A command can rightly end blocked, or find no CRD.
    crd_changed: bool,
    _webhook: Option<Webhook>,
}

fn start(restow: &Restow, widgets: &Kind, cast: Cast) -> Running {
    let operator = || operation(&format!("{} {FLAGS}", widgets.name));
    restow.spawn(&if cast.operator {
        operator()
    } else {
        arguments(widgets, cast)
    })
}

fn arguments(widgets: &Kind, cast: Cast) -> String {
    if cast.upgrade {
        crate::upgrade::upgrading(FLAGS)
    } else {
        migration(widgets, FLAGS)
    }
}

impl Trial<'_> {
    pub fn begin(plane: &Arc<ControlPlane>, cast: Cast) -> Self {
        let webhook = cast.webhook.then(|| Webhook::conversion(|_, _| Ok(())));
        let widgets = Arc::new(
            webhook
                .iter()
                .fold(Definition::alike(), Definition::converted_by)
                .install_on(plane),
        );
        widgets.make_many("v1", OBJECTS);
        if !cast.upgrade {
            widgets.store_as("v2");
        }
        widgets.backdate();
        let (turnstile, audited) = (Turnstile::to(&plane.api, 0), plane.etcd.revision());
        let (restow, expected) = (
            restow(&widgets).via(&turnstile.proxy),
            Expected::of(&widgets),
        );
        restow.write("next.json", widgets.released(&["v2"]));
        Self {
            running: start(&restow, &widgets, cast),
            expected: Arc::new(Mutex::new(expected)),
            _webhook: webhook,
            rivals: Vec::new(),
            late: None,
            churn: None,
            crd_changed: false,
            cast,
            widgets,
            restow,
            turnstile,
            audited,
        }
    }

    /// Lets the sweep make about this many more rewrites, and then strikes.
    pub fn strike(&mut self, after: usize, fault: Fault) {
        self.turnstile.admit(after);
        until(|| {
            if self.running.process.exit_status().is_some() {
                assert!(
                    self.crd_changed && !self.cast.operator,
                    "restow ended: {}",
                    self.running.process.log()
                );
                self.running = start(&self.restow, &self.widgets, self.cast);
            }
            self.turnstile.is_holding()
        });
        self.audit();
        let (widgets, plane) = (self.widgets.clone(), self.widgets.plane.clone());
        self.crd_changed |= matches!(
            fault,
            Fault::FlipStorage | Fault::RecreateCrd | Fault::LateSwitch
        );
        match fault {
            Fault::KillRestow => {
                self.running.process.kill();
                self.running = start(&self.restow, &widgets, self.cast);
            }
            Fault::RestartApiServer => self.under_load(|| plane.restart_api_server()),
            Fault::RestartEtcd => self.under_load(|| plane.restart_etcd()),
            Fault::ExpireTokens => plane.etcd.compact(self.audited),
            Fault::Hang => self.turnstile.doom_next(&[Fate::Hang]),
            Fault::LoseReplies => {
                self.turnstile
                    .doom_next(&[Fate::LoseReply, Fate::Drop, Fate::LoseReply])
            }
            Fault::RotateCredentials => {
                let old = std::mem::replace(&mut self.restow.user, plane.migrator());
                self.restow.connect_to(&self.turnstile.proxy.url);
                self.turnstile.proxy.revoke(&old.token);
            }
            Fault::FlipStorage => {
                widgets.store_as("v1");
                self.write_first_objects(&plane.api);
                widgets.store_as("v2");
            }
            Fault::RecreateCrd => {
                let mut expected = self.expected.lock().unwrap();
                widgets.recreate("v1");
                widgets.make_many("v1", OBJECTS);
                *expected = Expected::of(&widgets);
                widgets.store_as("v2");
            }
            Fault::Churn => self.start_churn(),
            Fault::LateSwitch => self.switch_with_a_late_server(),
            Fault::SecondRestow => self
                .rivals
                .push(self.restow.spawn(&arguments(&widgets, self.cast))),
        }
    }

    /// A few rewrites are on their way when a server dies.
    fn under_load(&self, act: impl FnOnce()) {
        self.turnstile.admit(6);
        act();
    }

    fn audit(&mut self) {
        let revision = self.widgets.plane.etcd.revision();
        self.widgets.assert_no_early_trim_since(self.audited);
        self.audited = revision;
    }

    /// Writes objects that the sweep has passed, through a server that stores v1.
    fn write_first_objects(&self, api: &Api) {
        let mut expected = self.expected.lock().unwrap();
        let names = Vec::from_iter(expected.names().take(2).cloned());
        names
            .iter()
            .for_each(|name| expected.change(&self.widgets, api, name));
    }

    fn switch_with_a_late_server(&self) {
        let late = self.late.expect("a late server");
        let stores = |version: &str| {
            self.write_first_objects(late.api());
            let first = self
                .expected
                .lock()
                .unwrap()
                .names()
                .next()
                .unwrap()
                .clone();
            self.widgets.stored_in(version).contains(&first)
        };
        self.widgets.store_as("v1");
        until(|| self.widgets.is_handled_by(late.api()));
        until(|| stores("v1"));
        late.set_deaf(true);
        let switched = Instant::now();
        self.widgets.store_as("v2");
        self.turnstile.admit(OBJECTS / 4);
        thread::sleep(LAG.saturating_sub(switched.elapsed()));
        let was_late = stores("v1");
        late.set_deaf(false);
        assert!(
            was_late || self.churn.is_some(),
            "the second server was not late"
        );
    }

    fn start_churn(&mut self) {
        let (widgets, expected, seed) =
            (self.widgets.clone(), self.expected.clone(), self.cast.seed);
        self.churn.get_or_insert_with(|| {
            let (goes_on, mut random) =
                (Arc::new(AtomicBool::new(true)), StdRng::seed_from_u64(seed));
            let going_on = goes_on.clone();
            let churn = thread::spawn(move || {
                // The trial holds the other reference, until it ends or fails.
                while going_on.load(Relaxed) && Arc::strong_count(&going_on) > 1 {
                    expected.lock().unwrap().churn(&widgets, &mut random);
                    thread::sleep(Duration::from_millis(20));
                }
            });
            (goes_on, churn)
        });
    }

    /// The migration ends complete, nothing is lost, and no trim came while etcd held an old
    /// object.
    pub fn finish(mut self) -> Restow {
        self.turnstile.open();
        let (operator, command) = if self.cast.operator {
            (Some(self.running), None)
        } else {
            (None, Some(self.running))
        };
        for outcome in command.into_iter().chain(self.rivals).map(Running::wait) {
            assert!(
                outcome.code == 0 || (self.crd_changed && [1, 2].contains(&outcome.code)),
                "{outcome:?}"
            );
        }
        match operator {
            Some(_) => drop(self.widgets.record_when("Done")),
            None if self.crd_changed => {
                drop(self.restow.run(&arguments(&self.widgets, self.cast)).done())
            }
            None => {}
        }
        if let Some((goes_on, churn)) = self.churn.take() {
            goes_on.store(false, Relaxed);
            churn.join().unwrap();
        }
        self.widgets.assert_no_early_trim_since(self.audited);
        self.widgets.assert_migrated_to("v2");
        let crd = self.widgets.crd();
        assert_eq!(
            crd["spec"]["versions"].as_array().unwrap().len(),
            if self.cast.upgrade { 1 } else { 2 }
        );
        assert!(
            !crd["metadata"].to_string().contains("restow-repair"),
            "{crd}"
        );
        self.expected.lock().unwrap().assert_kept(&self.widgets);
        self.restow
    }
}
