//! `restow upgrade` from start to exit with its default flags, and `restow convert`.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use restow_tests::{reshape::varied, schema::*, *};
use serde_json::{Value, json};

use crate::{fixtures::fill_plain, plane, restow, usage};

const OBJECTS: usize = 20_000;
const CRDS: usize = 30;
const CONVERSION: &str = "apiVersion: restow.dev/v1alpha1
kind: Conversion
metadata: {name: NAME}
spec: {from: v1, to: v2, moves: [{from: spec.color, to: spec.look.color}]}
";

/// Prints the requests for each of `count` things, and what they were.
fn measure(restow: &Restow, arguments: &str, (count, each): (usize, &str)) {
    let started = Instant::now();
    let mut running = restow.spawn(arguments);
    running.process.wait();
    let seconds = started.elapsed().as_secs_f64();
    let (memory, processor) = usage(&running.wait().exits(0).stderr);
    let (requests, mut sorts) = (restow.requests(), BTreeMap::<_, usize>::new());
    for request in &requests {
        let sort = match () {
            () if !request.uri.contains("example.com/v")
                && !request.uri.contains("/restow-move/") =>
            {
                "others"
            }
            () if request.is_rewrite() => "writes",
            () if request.is_patch() => "dry runs",
            () => "reads of the kind",
        };
        *sorts.entry(sort).or_default() += 1;
    }
    println!(
        "  {seconds:.1} s, {:.3} requests for each of {count} {each}, {memory:.1} MiB at peak, \
         {processor:.1} s of processor\n  {sorts:?}",
        requests.len() as f64 / count as f64
    );
}

fn with_v2_alone(definition: &Value) -> Value {
    let mut release = definition.clone();
    release["spec"]["versions"] = json!([definition["spec"]["versions"][1]]);
    release["spec"]["versions"][0]["storage"] = json!(true);
    release
}

fn renaming() -> Definition {
    let look = object(json!({"color": text()}));
    Definition::between(json!({}), json!({"look": look})).edited(|crd| {
        let fields =
            crd.pointer_mut("/spec/versions/1/schema/openAPIV3Schema/properties/spec/properties");
        fields
            .and_then(Value::as_object_mut)
            .unwrap()
            .remove("color");
    })
}

/// Installs v1 alone, and gives the release with v2 alone.
fn install(plane: &Arc<ControlPlane>, definition: Definition, count: usize) -> (Kind, Value) {
    let mut today = definition.manifest(plane);
    let release = with_v2_alone(&today);
    today["spec"]["versions"].as_array_mut().unwrap().pop();
    let widgets = Kind::applied_by("helm", plane, &today);
    fill_plain(&widgets, count, 0);
    (widgets, release)
}

pub fn plain() {
    let plane = plane();
    let ((widgets, release), restow) = (
        install(&plane, Definition::alike(), OBJECTS),
        restow(&plane),
    );
    restow.write("release.json", release);
    measure(&restow, "upgrade -f release.json", (OBJECTS, "objects"));
    widgets.assert_migrated_to("v2");
}

pub fn with_moves() {
    let plane = plane();
    let ((widgets, release), restow) = (install(&plane, renaming(), OBJECTS), restow(&plane));
    restow.write("release.json", release);
    restow.write("conversion.yaml", CONVERSION.replace("NAME", &widgets.name));
    measure(
        &restow,
        "upgrade -f release.json -f conversion.yaml",
        (OBJECTS, "objects"),
    );
    widgets.assert_migrated_to("v2");
    assert!(
        widgets
            .snapshot()
            .values()
            .all(|json| json.contains(r#""look":{"color":"red"#))
    );
}

pub fn behind_webhook() {
    let plane = plane();
    let ((widgets, _webhook), restow) = (varied::install(&plane), restow(&plane));
    varied::fill_with_optional_fields(&widgets, 1000);
    restow.write("release.json", widgets.released(&["v2"]));
    measure(&restow, "upgrade -f release.json", (1000, "objects"));
    widgets.assert_migrated_to("v2");
}

pub fn many_crds() {
    let plane = plane();
    let (kinds, restow) = (
        Vec::from_iter((0..CRDS).map(|_| install(&plane, Definition::alike(), 3))),
        restow(&plane),
    );
    for (widgets, release) in &kinds {
        restow.write(&format!("release/{}.json", widgets.name), release);
    }
    measure(&restow, "upgrade -f release", (CRDS, "CRDs"));
    kinds
        .iter()
        .for_each(|(widgets, _)| widgets.assert_migrated_to("v2"));
}

pub fn convert() {
    let plane = plane();
    let release = with_v2_alone(&renaming().manifest(&plane));
    let [name, group] =
        [&release["metadata"]["name"], &release["spec"]["group"]].map(|it| it.as_str().unwrap());
    for count in [1000, 10_000] {
        let restow = restow(&plane);
        restow.write("release.json", &release);
        restow.write("conversion.yaml", CONVERSION.replace("NAME", name));
        for number in 0..count {
            let ports = String::from_iter(
                (0..10).map(|port| format!("    - name: p{port}\n      port: {port}\n")),
            );
            let widget = format!(
                "apiVersion: {group}/v1\nkind: Widget\nmetadata:\n  name: w{number}\nspec:\n  # Why.\n  \
                 color: red\n  ports:\n{ports}---\napiVersion: v1\nkind: ConfigMap\n"
            );
            restow.write(&format!("git/{}/w{number}.yaml", number / 100), widget);
        }
        measure(
            &restow,
            "convert -f release.json -f conversion.yaml git",
            (count, "files"),
        );
        restow
            .run("convert -f release.json -f conversion.yaml --check git")
            .ok();
    }
}
