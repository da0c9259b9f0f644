//! A running `restow run`, and restow's own resources.

use std::fs;

use serde_json::{Value, json};

use crate::{Api, ControlPlane, Kind, Reply, Running, eventually, repository, until};

const OWN: &str = "/apis/restow.dev/v1alpha1";

pub struct Operator {
    pub running: Running,
    /// Serves the metrics and the probes.
    pub http: Api,
}

impl Operator {
    /// Returns once the process says where it listens.
    pub fn of(running: Running) -> Self {
        let address = |log: String| {
            let lines = log
                .lines()
                .filter_map(|line| serde_json::from_str::<Value>(line).ok());
            let found = lines
                .filter_map(|line| line["listen"].as_str().map(str::to_owned))
                .next();
            found.ok_or(log)
        };
        let address = eventually(|| address(running.process.log()), Result::is_ok).unwrap();
        Self {
            running,
            http: Api::new(format!("http://{address}"), ""),
        }
    }

    pub fn ready(self) -> Self {
        eventually(
            || (self.http.get("/readyz").code, self.log()),
            |(code, _)| *code == 200,
        );
        self
    }

    pub fn log(&self) -> String {
        self.running.process.log()
    }

    pub fn metrics(&self) -> String {
        self.http
            .get("/metrics")
            .ok()
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }

    /// The sum of the series with this name whose labels include these. `None` if there is no such
    /// series.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let is_wanted = |series: &str| {
            series.split('{').next() == Some(name)
                && labels
                    .iter()
                    .all(|(label, value)| series.contains(&format!("{label}={value:?}")))
        };
        let metrics = self.metrics();
        let samples = metrics
            .lines()
            .filter_map(|line| line.rsplit_once(' '))
            .filter(|(series, _)| is_wanted(series));
        samples
            .filter_map(|(_, value)| value.parse().ok())
            .reduce(|sum: f64, value| sum + value)
    }

    /// Waits until the metrics show the CRD in this state.
    #[track_caller]
    pub fn wait_for(&self, kind: &Kind, state: &str) {
        let is_in_state = || {
            self.metric("restow_crd_state", &[("crd", &kind.name), ("state", state)])
                .is_some()
        };
        eventually(
            || (is_in_state(), self.log()),
            |(is_in_state, _)| *is_in_state,
        );
    }
}

impl ControlPlane {
    pub fn install_own_crds(&self) {
        for plural in ["migrationpolicies", "storagemigrations"] {
            let yaml =
                fs::read_to_string(repository().join(format!("crds/yaml/{plural}.yaml"))).unwrap();
            self.api.put(&serde_saphyr::from_str(&yaml).unwrap()).ok();
            until(|| self.api.get(&format!("{OWN}/{plural}")).is_ok());
        }
    }

    pub fn put_policy(&self, name: &str, spec: Value) -> Reply {
        let kind = "MigrationPolicy";
        self.api.put(&json!({
            "apiVersion": "restow.dev/v1alpha1",
            "kind": kind,
            "metadata": {"name": name},
            "spec": spec,
        }))
    }

    pub fn delete_policy(&self, name: &str) {
        self.api
            .delete(&format!("{OWN}/migrationpolicies/{name}"))
            .ok();
    }

    /// The policy's status, once its `Ready` condition has this reason.
    #[track_caller]
    pub fn policy_when(&self, name: &str, reason: &str) -> Value {
        let status = || {
            self.api
                .get(&format!("{OWN}/migrationpolicies/{name}"))
                .body["status"]
                .take()
        };
        eventually(status, |status| {
            condition(status, "Ready")["reason"] == reason
        })
    }
}

impl Kind {
    /// The status of the CRD's `StorageMigration`. Null if there is none.
    pub fn record(&self) -> Value {
        let reply = self
            .plane
            .api
            .get(&format!("{OWN}/storagemigrations/{}", self.name));
        if reply.is_ok() {
            reply.body["status"].clone()
        } else {
            Value::Null
        }
    }

    /// Returns once the operator has begun and finished a round that it was asked for. Whatever it
    /// was going to do without being asked, it has done by then.
    #[track_caller]
    pub fn await_another_round(&self) {
        let request = self.plane.next_number().to_string();
        self.annotate("restow.dev/requested-at", Some(&request));
        eventually(
            || self.record(),
            |record| record["lastHandledRequest"] == request,
        );
    }

    /// The record, once it speaks of the CRD as it is now and its `Ready` condition has this
    /// reason.
    #[track_caller]
    pub fn record_when(&self, reason: &str) -> Value {
        let generation = self.crd()["metadata"]["generation"].take();
        let is_wanted = |status: &Value| {
            status["crdGeneration"] == generation && condition(status, "Ready")["reason"] == reason
        };
        eventually(|| self.record(), is_wanted)
    }
}

/// Null if the status has no such condition.
pub fn condition<'s>(status: &'s Value, name: &str) -> &'s Value {
    status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|found| found["type"] == name)
        .unwrap_or(&Value::Null)
}
