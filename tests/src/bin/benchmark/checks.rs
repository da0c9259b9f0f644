//! `restow check` in a large cluster, and on a large input.

use std::time::Instant;

use restow_tests::{Definition, Restow, helm};
use serde_json::json;

use crate::{fixtures::Fixture, plane, restow};

const OTHER_OBJECTS: usize = 100_000;
const RELEASES: u32 = 500;
const REVISIONS: u32 = 3;

fn measure(restow: &Restow, what: &str, arguments: &str, code: i32) {
    let started = Instant::now();
    let mut running = restow.spawn(&format!("check {arguments}"));
    running.process.wait();
    let seconds = started.elapsed().as_secs_f64();
    let log = running.wait().exits(code).stderr;
    let (memory, _) = crate::usage(&log);
    println!(
        "  {what}: {seconds:.1} s, {} requests, {memory:.1} MiB at peak",
        restow.requests().len()
    );
}

pub fn search() {
    let plane = plane();
    let widgets = Definition::alike().install_on(&plane);
    widgets.store_as("v2");
    let others = Definition::alike().install_on(&plane);
    let owner =
        json!({"apiVersion": widgets.api_version("v1"), "kind": "Widget", "name": "a", "uid": "1"});
    others
        .apply(
            "alice v1",
            "w",
            json!({"metadata": {"ownerReferences": [owner]}}),
        )
        .ok();
    others.copy(
        "w",
        (1..OTHER_OBJECTS).map(|n| format!("w{n}")),
        |_, json| json.to_owned(),
    );

    let settings = |n| {
        format!(
            "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: c{n}}}\ndata: {{a: {:x}}}\n",
            rand::random::<u128>()
        )
    };
    let widget = format!("---\n{}\n", widgets.manifest("v1", "a", json!({})));
    let content = json!({"manifest": String::from_iter((0..1000).map(settings)) + &widget});
    for (release, revision) in
        (0..RELEASES).flat_map(|release| (1..=REVISIONS).map(move |revision| (release, revision)))
    {
        let status = if revision == REVISIONS {
            "deployed"
        } else {
            "superseded"
        };
        plane
            .api
            .put(&helm::record(
                &format!("r{release}"),
                revision,
                status,
                &content,
            ))
            .ok();
    }

    let what = format!("{OTHER_OBJECTS} objects and {RELEASES} releases");
    measure(
        &restow(&plane),
        &what,
        &format!("{} --remove v1 --deep", widgets.name),
        1,
    );
}

pub fn input() {
    let plane = plane();
    let widgets = Fixture::plain(&plane, 1, 0).widgets;
    let item = widgets.manifest(
        "v2",
        "a",
        json!({"spec": {"limits": {"a": "1"}, "ports": [{"name": "a"}]}}),
    );
    let count = (120 << 20) / (item.to_string().len() + 3);
    let as_yaml = format!(
        "apiVersion: v1\nitems:\n{}kind: List\n",
        format!("- {item}\n").repeat(count)
    );
    let as_json = format!(
        r#"{{"apiVersion":"v1","items":[{}{item}],"kind":"List"}}"#,
        format!("{item},").repeat(count)
    );
    for (what, text) in [
        ("a List of 120 MiB in YAML", as_yaml),
        ("the same in JSON", as_json),
    ] {
        let restow = restow(&plane);
        restow.write("input", text);
        measure(&restow, what, "-f input --allow-empty", 0);
    }
}
