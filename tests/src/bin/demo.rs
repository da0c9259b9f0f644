//! `cargo demo`: removes a version from a CRD on a throwaway control plane.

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
    let widgets = Definition::empty()
        .version(
            "v1",
            json!({"colour": text(), "size": integer(), "legacy": text()}),
        )
        .version("v2", json!({"color": text(), "size": integer()}))
        .converted_by(&webhook)
        .edited(|crd| crd["spec"]["group"] = json!("example.com"))
        .install_on(&plane);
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

    widgets.store_as("v2");
    println!(
        "\nv2 becomes the storage version. It renames spec.colour and lacks spec.legacy. \
         Removing v1 is refused:"
    );
    let refusal = widgets.remove("v1");
    anyhow::ensure!(refusal.code == 422, "the removal answered {}", refusal.code);
    println!(
        "  {}\n",
        refusal
            .message()
            .split_once(" is invalid: ")
            .unwrap_or_default()
            .1
            .split(';')
            .next()
            .unwrap_or_default()
    );
    run(&restow, "migrate widgets --retire v1 --settle 1s", 1);
    widgets.assert_held_in("v1", &["relic"]);

    println!(
        "\nOne object is held back, untouched. Its value is not needed, so we accept the loss.\n"
    );
    run(
        &restow,
        "migrate widgets --retire v1 --settle 1s --allow-loss spec.legacy",
        0,
    );
    widgets.assert_migrated_to("v2");
    widgets.remove("v1").ok();
    println!(
        "\netcd holds only v2, and v1 is removed. A stranger's apply conflicts with the same \
         owners:"
    );
    show_owners(&widgets, "v2");
    Ok(ExitCode::SUCCESS)
}
