//! `cargo demo`: upgrades a CRD to a release that swaps its version, on a throwaway control plane.

use std::{env, process::ExitCode};

use restow_tests::{
    ControlPlane, Definition, Kind, Restow, Setup, Webhook,
    schema::{integer, text},
};
use serde_json::{Value, json};

/// v2 calls `colour` `color`, and has no place for `legacy`.
fn convert(object: &mut Value, to: &str) -> Result<(), String> {
    let (from, to) = if to == "v2" {
        ("colour", "color")
    } else {
        ("color", "colour")
    };
    if let Some(spec) = object["spec"].as_object_mut() {
        spec.remove("legacy");
        if let Some(value) = spec.remove(from) {
            spec.insert(to.to_owned(), value);
        }
    }
    Ok(())
}

fn with_only(crd: &Value, index: usize) -> Value {
    let mut crd = crd.clone();
    crd["spec"]["versions"] = json!([crd["spec"]["versions"][index]]);
    crd["spec"]["versions"][0]["storage"] = json!(true);
    crd
}

fn show_owners(widgets: &Kind, version: &str) {
    for (pointer, managers) in widgets.owners(version, "lamp") {
        let names = Vec::from_iter(
            managers
                .iter()
                .filter_map(|manager| manager.split(' ').next()),
        );
        println!(
            "  {:<14} {}",
            pointer[1..].replace('/', "."),
            names.join(", ")
        );
    }
}

fn run(restow: &Restow, arguments: &str, exit_code: i32) {
    println!("$ restow {arguments}");
    print!("{}", restow.run(arguments).exits(exit_code).stdout);
}

fn main() -> anyhow::Result<ExitCode> {
    // The demo runs itself under the name `restow`, which saves building a second program.
    if env::args().next().is_some_and(|name| name == "restow") {
        return Ok(restow::main(env::args_os()));
    }
    println!("Starting etcd and kube-apiserver on loopback.");
    let plane = ControlPlane::start(Setup::default())?;
    let restow = Restow::new(&env::current_exe()?, &plane, plane.migrator());
    let webhook = Webhook::conversion(convert);
    let both = Definition::empty()
        .version(
            "v1",
            json!({"colour": text(), "size": integer(), "legacy": text()}),
        )
        .version("v2", json!({"color": text(), "size": integer()}))
        .converted_by(&webhook)
        .edited(|crd| crd["spec"]["group"] = json!("example.com"))
        .manifest(&plane);
    let (today, mut release) = (with_only(&both, 0), with_only(&both, 1));
    release["spec"]["conversion"] = json!({"strategy": "None"});
    restow.write("release.yaml", serde_saphyr::to_string(&release)?);
    let widgets = Kind::applied_by("helm", &plane, &today);
    for name in ["lamp", "desk", "relic"] {
        widgets
            .apply("flux v1", name, json!({"spec": {"colour": "red"}}))
            .ok();
        widgets
            .update("autoscaler v1", name, json!({"spec": {"size": 3}}))
            .ok();
        widgets
            .apply(
                "controller v1 status",
                name,
                json!({"status": {"phase": "Ready"}}),
            )
            .ok();
    }
    widgets
        .update(
            "kubectl-edit v1",
            "relic",
            json!({"spec": {"legacy": "keep me"}}),
        )
        .ok();
    println!("\nThree widgets are stored as v1. The owners of one:");
    show_owners(&widgets, "v1");

    println!(
        "\nThe next release has v2 alone, which renames spec.colour and lacks spec.legacy.\nThe \
         server refuses it:"
    );
    let helm_applies = || {
        plane
            .api
            .apply(&(widgets.crd_path() + "?fieldManager=helm"), &release)
    };
    let refusal = helm_applies();
    anyhow::ensure!(refusal.code == 422, "the apply answered {}", refusal.code);
    let cause = refusal
        .message()
        .split(" is invalid: ")
        .nth(1)
        .unwrap_or_default();
    println!("  {}\n", cause.split(';').next().unwrap_or_default());

    run(&restow, "upgrade -f release.yaml --settle 1s", 1);
    widgets.assert_held_in("v1", &["desk", "lamp", "relic"]);
    println!("\nThat value is not needed, so we accept its loss.\n");
    run(
        &restow,
        "upgrade -f release.yaml --settle 1s --allow-loss widgets.example.com:spec.legacy",
        0,
    );
    widgets.assert_migrated_to("v2");
    helm_applies().ok();
    println!(
        "\netcd holds only v2, and Helm applies the release with no conflict. The owners of that \
         widget:"
    );
    show_owners(&widgets, "v2");
    Ok(ExitCode::SUCCESS)
}
