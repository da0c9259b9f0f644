//! `cargo demo`: takes a renamed field through an upgrade and a file, on a throwaway control plane.

use std::{env, fs, process::ExitCode};

use restow_tests::{schema::*, *};
use serde_json::{Value, json};

const LAMP: &str = "\
apiVersion: example.com/v1
kind: Widget
metadata:
  name: lamp
spec:
  # To match the desk.
  colour: red
";
const APPLY: &str = "kubectl apply --server-side --field-manager flux -f apps";

fn with_only(crd: &Value, index: usize) -> Value {
    let mut crd = crd.clone();
    crd["spec"]["versions"] = json!([crd["spec"]["versions"][index]]);
    crd["spec"]["versions"][0]["storage"] = json!(true);
    crd
}

fn show_owners(widgets: &Kind, version: &str) {
    for (pointer, managers) in widgets.owners(version, "lamp") {
        let names = managers
            .iter()
            .filter_map(|manager| manager.split(' ').next());
        println!(
            "  {:<16} {}",
            pointer[1..].replace('/', "."),
            Vec::from_iter(names).join(", ")
        );
    }
}

fn run(restow: &Restow, command: &str, exit_code: i32) -> String {
    let output = restow.script(command).exits(exit_code).stdout;
    print!("\n$ {command}\n{output}");
    output
}

fn main() -> anyhow::Result<ExitCode> {
    // The demo runs itself under the name `restow`, which saves building a second program.
    if env::args().next().is_some_and(|name| name == "restow") {
        return Ok(restow::main(env::args_os()));
    }
    println!("Starting etcd and kube-apiserver on loopback.");
    let plane = ControlPlane::start(Setup::default())?;
    let restow = Restow::new(&env::current_exe()?, &plane, plane.migrator());
    let both = Definition::empty()
        .version("v1", json!({"colour": text(), "size": integer()}))
        .version(
            "v2",
            json!({"look": object(json!({"color": text()})), "size": integer()}),
        )
        .edited(|crd| crd["spec"]["group"] = json!("example.com"))
        .manifest(&plane);
    let (today, release) = (with_only(&both, 0), with_only(&both, 1));
    restow.write("release.yaml", serde_saphyr::to_string(&release)?);
    let widgets = Kind::applied_by("helm", &plane, &today);
    restow.write("apps/lamp.yaml", LAMP);
    restow.script(APPLY).ok();
    widgets
        .update("autoscaler v1", "lamp", json!({"spec": {"size": 3}}))
        .ok();
    widgets
        .apply(
            "controller v1 status",
            "lamp",
            json!({"status": {"phase": "Ready"}}),
        )
        .ok();

    println!("\nA Widget is stored as v1. The owners of its fields:");
    show_owners(&widgets, "v1");
    println!("\nThe next release has v2 alone, which renames spec.colour. The server refuses it:");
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
    println!("  {}", cause.split(';').next().unwrap_or_default());

    let report = run(&restow, "restow upgrade -f release.yaml --settle 1s", 1);
    widgets.assert_held_in("v1", &["lamp"]);
    println!("\nThe draft is right, so we save it as conversion.yaml.");
    let draft = report
        .lines()
        .skip_while(|line| *line != "---")
        .take_while(|line| !line.is_empty());
    fs::write(
        restow.folder.join("conversion.yaml"),
        Vec::from_iter(draft).join("\n"),
    )?;
    run(
        &restow,
        "restow upgrade -f release.yaml -f conversion.yaml --settle 1s",
        0,
    );
    run(
        &restow,
        "restow convert -f release.yaml -f conversion.yaml apps",
        0,
    );
    run(&restow, "cat apps/lamp.yaml", 0);

    widgets.assert_migrated_to("v2");
    helm_applies().ok();
    restow.script(&format!("rm -r .kube; {APPLY}")).ok();
    println!(
        "\netcd holds only v2, and the release and the file apply with no conflict. The owners:"
    );
    show_owners(&widgets, "v2");
    Ok(ExitCode::SUCCESS)
}
