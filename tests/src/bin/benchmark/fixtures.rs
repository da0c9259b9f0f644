//! The objects that the benchmark migrates. Each has three managers, and values and list keys of
//! its own.

use std::{collections::BTreeMap, sync::Arc};

use restow_tests::{
    ControlPlane, Definition, Kind, Webhook,
    reshape::{Conversion, varied},
    until,
};
use serde_json::{Value, json};

pub struct Fixture {
    pub widgets: Kind,
    /// The stored bytes, from which every run starts.
    pub seed: BTreeMap<String, String>,
    _webhook: Option<Webhook>,
}

/// Copies the object `w`, with each `@` turned into the copy's number.
fn multiply(widgets: &Kind, count: usize) {
    widgets.copy(
        "w",
        (1..count).map(|number| format!("w{number}")),
        |n, json| json.replace('@', &n.to_string()),
    );
}

pub fn fill_plain(widgets: &Kind, count: usize, padding: usize) {
    let ports = json!([{"name": "web@", "port": 80}, {"name": "admin@", "port": 81}]);
    let applied = json!({"color": "red@".to_owned() + &"x".repeat(padding), "ports": ports});
    let updated = json!({"size": 3, "limits": {"cpu@": "1"}});
    write(widgets, [applied, updated, json!({"phase": "Ready@"})]);
    multiply(widgets, count);
}

fn due(widgets: Kind, webhook: Option<Webhook>) -> Fixture {
    widgets.store_as("v2");
    Fixture {
        seed: widgets.snapshot(),
        widgets,
        _webhook: webhook,
    }
}

fn write(widgets: &Kind, [applied, updated, status]: [Value; 3]) {
    widgets
        .apply("alice v1", "w", json!({"spec": applied}))
        .ok();
    widgets.update("bob v1", "w", json!({"spec": updated})).ok();
    widgets
        .apply("controller v1 status", "w", json!({"status": status}))
        .ok();
}

impl Fixture {
    /// Conversion `None`. With padding, v1 has a field that v2 lacks, so that restow has to read
    /// the content.
    pub fn plain(plane: &Arc<ControlPlane>, count: usize, padding: usize) -> Self {
        let only_v1 = if padding > 0 {
            json!({"legacy": {"type": "string"}})
        } else {
            json!({})
        };
        let widgets = Definition::between(only_v1, json!({})).install_on(plane);
        fill_plain(&widgets, count, padding);
        due(widgets, None)
    }

    /// The webhook renames and moves fields, and turns a map and a set into keyed lists.
    pub fn reshaped(plane: &Arc<ControlPlane>, count: usize) -> Self {
        let conversion = Conversion::everything();
        let webhook = conversion.webhook();
        let widgets = conversion.definition(&webhook).install_on(plane);
        let applied =
            json!({"id": "x@", "colour": "red@", "env": {"A@": "1", "B@": "2"}, "tags": ["t@"]});
        write(
            &widgets,
            [
                applied,
                json!({"cpu": 1, "env": {"C@": "3"}}),
                json!({"colour": "green@"}),
            ],
        );
        multiply(&widgets, count);
        due(widgets, Some(webhook))
    }

    /// The webhook renames and moves fields, and few objects have the same ones.
    pub fn varied(plane: &Arc<ControlPlane>, count: usize) -> Self {
        let (widgets, webhook) = varied::install(plane);
        varied::fill_with_optional_fields(&widgets, count);
        due(widgets, Some(webhook))
    }

    /// The webhook renames a keyed list, and a field in its items.
    pub fn with_lists(plane: &Arc<ControlPlane>, count: usize, items: usize) -> Self {
        let (widgets, webhook) = varied::install(plane);
        varied::fill_with_lists(&widgets, count, items);
        due(widgets, Some(webhook))
    }

    /// Puts the seed back, and returns once the server's watch cache has it.
    pub fn reset(&self) {
        let (widgets, etcd) = (&self.widgets, &self.widgets.plane.etcd);
        widgets.restore(&self.seed);
        widgets.set_stored_versions(&["v1", "v2"]);
        let last = self.seed.keys().next_back().unwrap();
        let version = |query: &str| {
            widgets
                .plane
                .api
                .get(&(widgets.path("v2", last) + query))
                .body["metadata"]["resourceVersion"]
                .take()
        };
        until(|| version("?resourceVersion=0") == version(""));
        etcd.compact(etcd.revision());
    }
}
