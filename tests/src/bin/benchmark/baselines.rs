//! What restow is compared with. Each gives the seconds that its patches took.

use std::{sync::Mutex, thread, time::Instant};

use restow_tests::{Api, ControlPlane};
use serde_json::json;

use crate::fixtures::Fixture;

pub const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

fn send(fixture: &Fixture, patches: Vec<(String, String)>, at_once: usize, accept: &str) -> f64 {
    let widgets = &fixture.widgets;
    let patches = patches
        .into_iter()
        .map(|(name, patch)| (widgets.path("v2", &name), patch));
    let took = send_patches(&widgets.plane, patches.collect(), at_once, accept);
    assert!(widgets.stored_in("v1").is_empty());
    took
}

/// Each with the path that it goes to.
pub fn send_patches(
    plane: &ControlPlane,
    patches: Vec<(String, String)>,
    at_once: usize,
    accept: &str,
) -> f64 {
    let (api, patches) = (
        Api::new(plane.api.url.clone(), &plane.migrator().token),
        Mutex::new(patches),
    );
    let headers = [
        ("Content-Type", "application/merge-patch+json"),
        ("Accept", accept),
    ];
    let (next, started) = (|| patches.lock().unwrap().pop(), Instant::now());
    thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(|| {
                while let Some((path, patch)) = next() {
                    api.exchange("PATCH", &path, &headers, &patch).ok();
                }
            });
        }
    });
    started.elapsed().as_secs_f64()
}

/// One empty patch after another.
pub fn serial(fixture: &Fixture) -> f64 {
    send(
        fixture,
        fixture
            .seed
            .keys()
            .map(|name| (name.clone(), "{}".to_owned()))
            .collect(),
        1,
        "application/json",
    )
}

/// Guarded patches that are prepared beforehand, 16 at a time. Their entries are merely relabelled.
pub fn ceiling(fixture: &Fixture) -> f64 {
    let (widgets, mut patches, mut token) = (&fixture.widgets, Vec::new(), Some(String::new()));
    while let Some(from) = token {
        let path = format!(
            "/apis/{}/widgets?limit=2000&continue={from}",
            widgets.api_version("v1")
        );
        let mut page = widgets.plane.api.get(&path).ok();
        token = page["metadata"]["continue"]
            .as_str()
            .filter(|token| !token.is_empty())
            .map(str::to_owned);
        patches.extend(
            page["items"]
                .as_array_mut()
                .unwrap()
                .iter_mut()
                .map(|object| {
                    let (metadata, target) =
                        (&mut object["metadata"], json!(widgets.api_version("v2")));
                    let mut entries = metadata["managedFields"].take();
                    entries
                        .as_array_mut()
                        .unwrap()
                        .iter_mut()
                        .for_each(|entry| entry["apiVersion"] = target.clone());
                    let patch = json!({
                        "metadata": {
                            "resourceVersion": metadata["resourceVersion"],
                            "managedFields": entries,
                        },
                    });
                    (
                        metadata["name"].as_str().unwrap().to_owned(),
                        patch.to_string(),
                    )
                }),
        );
    }
    send(fixture, patches, 16, METADATA)
}
