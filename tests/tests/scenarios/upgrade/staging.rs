//! Acts at one exact request of a run.

use std::{
    sync::{Mutex, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use restow_tests::helm::record;
use rustix::process::Signal;

use super::{Project, is_crd_edit, upgrading};
use crate::prelude::*;

pub type Moment = fn(&Request) -> bool;

/// Every object has been migrated.
pub fn is_trim(request: &Request) -> bool {
    request.is_trim() && !is_crd_edit(request)
}

/// The versions that an edit gives its CRD.
pub fn versions_in(request: &Request) -> Vec<&Value> {
    let operations = request.body.as_array().filter(|_| is_crd_edit(request));
    let spec = operations.and_then(|all| all.iter().find(|each| each["path"] == "/spec"));
    let versions = spec.and_then(|spec| spec["value"]["versions"].as_array());
    versions.into_iter().flatten().collect()
}

/// The edit that leaves a CRD with one version.
pub fn is_removal(request: &Request) -> bool {
    versions_in(request).len() == 1
}

/// Fails the scenario if the moment has not come by the time that it is dropped.
pub struct Staged {
    _proxy: Proxy,
    has_acted: Arc<AtomicBool>,
}

impl Drop for Staged {
    fn drop(&mut self) {
        let has_acted = self.has_acted.load(Relaxed);
        assert!(
            has_acted || thread::panicking(),
            "the moment never came, or the act failed"
        );
    }
}

/// Holds back the first matching request until `act` is done.
pub fn before(
    restow: &Restow,
    widgets: &Arc<Kind>,
    moment: impl Fn(&Request) -> bool + Send + Sync + 'static,
    act: impl FnOnce(&Arc<Kind>) + Send + 'static,
) -> Staged {
    let (kind, act) = (Arc::downgrade(widgets), Mutex::new(Some(act)));
    let has_acted = Arc::new(AtomicBool::new(false));
    let done = has_acted.clone();
    let proxy = Proxy::to(&widgets.plane.api, move |request| {
        let act = moment(request).then(|| act.lock().unwrap().take());
        if let Some(act) = act.flatten() {
            act(&kind.upgrade().unwrap());
            done.store(true, Relaxed);
        }
        Fate::Forward
    });
    restow.connect_to(&proxy.url);
    Staged {
        _proxy: proxy,
        has_acted,
    }
}

/// Matches every request that follows a matching one.
pub fn after(moment: Moment) -> impl Fn(&Request) -> bool + Send + Sync {
    let has_passed = AtomicBool::new(false);
    move |request| has_passed.fetch_or(moment(request), Relaxed)
}

impl Project {
    pub fn before(
        &self,
        moment: impl Fn(&Request) -> bool + Send + Sync + 'static,
        act: impl FnOnce(&Arc<Kind>) + Send + 'static,
    ) -> Staged {
        before(&self.restow, &self.widgets, moment, act)
    }

    /// Upgrades to v2, and sends the signal before the first matching request is answered.
    pub fn signalled(
        &self,
        signal: Signal,
        moment: impl Fn(&Request) -> bool + Send + Sync + 'static,
        flags: &str,
    ) -> Running {
        let ((arrived, has_arrived), (sent, was_sent)) = (mpsc::channel(), mpsc::channel());
        let _staged = self.before(moment, move |_| {
            arrived.send(()).unwrap();
            was_sent.recv().unwrap()
        });
        self.restow.write("next.json", self.release(&["v2"]));
        let flags = with_defaults(flags, &["--settle 1s"]);
        let mut running = self.restow.spawn(&upgrading(&flags));
        has_arrived.recv_timeout(Duration::from_secs(60)).unwrap();
        running.process.signal(signal);
        until(|| {
            running.process.log().contains("stopping") || running.process.exit_status().is_some()
        });
        sent.send(()).unwrap();
        until(|| running.process.exit_status().is_some() && _staged.has_acted.load(Relaxed));
        self.restow.connect_to(&self.widgets.plane.api.url);
        running
    }
}

/// Keeps the updates of the manager `slow` in admission, for longer than the scenarios settle.
pub struct SlowAdmission {
    _webhook: Webhook,
    entered: Arc<AtomicUsize>,
    write: Mutex<Option<JoinHandle<Reply>>>,
}

impl SlowAdmission {
    /// `widgets` must have an object `a`.
    pub fn of(widgets: &Kind, version: &str, delay: Duration) -> Arc<Self> {
        let entered = Arc::new(AtomicUsize::new(0));
        let count = entered.clone();
        let webhook = Webhook::admission_through(widgets, version, "a", move |request| {
            if request["options"]["fieldManager"] == "slow" {
                count.fetch_add(1, Relaxed);
                thread::sleep(delay);
            }
            Admission::Allow
        });
        Arc::new(Self {
            _webhook: webhook,
            entered,
            write: Mutex::default(),
        })
    }

    /// Returns once the write is under way.
    pub fn start_write(&self, widgets: &Arc<Kind>, version: &str, patch: Value) {
        let (widgets, writer) = (widgets.clone(), format!("slow {version}"));
        let write = thread::spawn(move || widgets.update(&writer, "a", patch));
        *self.write.lock().unwrap() = Some(write);
        until(|| self.entered.load(Relaxed) > 0);
    }

    pub fn reply(&self) -> Reply {
        self.write.lock().unwrap().take().unwrap().join().unwrap()
    }
}

/// A ConfigMap that the Widget `a` owns, and a Helm release that holds it. Both name `version`.
pub fn refer_to(widgets: &Kind, version: &str) -> [Value; 2] {
    let reference = json!({
        "apiVersion": widgets.api_version(version),
        "kind": "Widget",
        "name": "a",
        "uid": widgets.stored("a")["metadata"]["uid"],
    });
    let name = widgets.group.replace('.', "-");
    let metadata = json!({"name": name, "namespace": "default", "ownerReferences": [reference]});
    let manifest = format!(
        "apiVersion: {}\nkind: Widget\nmetadata:\n  name: a\n",
        widgets.api_version(version)
    );
    let both = [
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}),
        record(&name, 1, "deployed", &json!({"manifest": manifest})),
    ];
    both.map(|object| widgets.plane.api.put(&object).ok())
}
