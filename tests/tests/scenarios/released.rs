//! What a release promised and stored. The files in `tests/released/VERSION` were written by that
//! release's own binary, and are never edited.

use std::{collections::BTreeSet, fs};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use restow_tests::reshape::Conversion;

use crate::prelude::*;

const GROUP: &str = "released.example.com";

fn file(name: &str) -> String {
    fs::read_to_string(repository().join("tests/released/0.1.0").join(name)).unwrap()
}

fn stored(name: &str) -> Value {
    serde_json::from_str(&file(name)).unwrap()
}

fn in_group(definition: Definition) -> Definition {
    definition.edited(|crd| crd["spec"]["group"] = json!(GROUP))
}

/// 130 objects in v1, of which `w0003` cannot be written.
fn swept_widgets(plane: &Arc<ControlPlane>) -> Kind {
    let widgets = in_group(Definition::alike()).install_on(plane);
    widgets.make_many("v1", 130);
    widgets.store_as("v2");
    widgets.tamper("w0003", |object| {
        object["metadata"]["deletionTimestamp"] = json!("2020-01-01T00:00:00Z")
    });
    widgets
}

fn backed_up_widgets(plane: &Arc<ControlPlane>) -> Kind {
    let widgets =
        in_group(Definition::between(json!({"legacy": text()}), json!({}))).install_on(plane);
    widgets
        .apply(
            "alice v1",
            "a",
            json!({"spec": {"color": "red", "legacy": "x"}}),
        )
        .ok();
    widgets
        .update(
            "controller v1 status",
            "a",
            json!({"status": {"phase": "Ready"}}),
        )
        .ok();
    widgets.store_as("v2");
    widgets
}

fn defaulted_widgets(plane: &Arc<ControlPlane>) -> Kind {
    let rules = |more| json!({"rules": list(object(with(json!({"name": text()}), more)))});
    let weight = with(integer(), json!({"default": 1}));
    let widgets = in_group(Definition::between(
        rules(json!({})),
        rules(json!({"weight": weight})),
    ))
    .install_on(plane);
    widgets
        .apply("alice v1", "a", json!({"spec": {"rules": [{"name": "x"}]}}))
        .ok();
    widgets.store_as("v2");
    widgets
}

#[test]
fn an_operator_goes_on_from_the_record_and_the_policy_of_the_first_release() {
    let plane = operator_plane();
    let widgets = swept_widgets(&plane);
    let mut record = stored("storagemigration.json");
    widgets.tamper_with_crd(|crd| crd["metadata"]["uid"] = record["status"]["crdUid"].clone());
    let mut done = widgets.snapshot();
    done.retain(|name, _| name.as_str() < "w0110" && name != "w0003");
    done.values_mut()
        .for_each(|json| *json = json.replace("/v1\"", "/v2\""));
    widgets.restore(&done);
    // A continue token names a revision of the etcd that it came from.
    let token = &mut record["status"]["checkpoint"]["nextPage"];
    let mut position: Value = serde_json::from_slice(
        &BASE64_URL_SAFE_NO_PAD
            .decode(token.as_str().unwrap())
            .unwrap(),
    )
    .unwrap();
    position["rv"] = json!(plane.etcd.revision());
    *token = json!(BASE64_URL_SAFE_NO_PAD.encode(position.to_string()));
    plane.etcd.write([
        (
            format!("/registry/restow.dev/storagemigrations/{}", widgets.name),
            record.to_string(),
        ),
        (
            "/registry/restow.dev/migrationpolicies/released".to_owned(),
            file("migrationpolicy.json"),
        ),
    ]);
    let restow = restow(&widgets);

    let _operator = operate(&restow, "");

    let record = widgets.record_when("Terminating");
    widgets.assert_held_in("v1", &["w0003"]);
    assert_eq!(restow.count(Request::is_rewrite), 20);
    assert_eq!(record["convertedManagers"].as_array().unwrap().len(), 3);
    assert_eq!(
        strings(&plane.policy_when("released", "Accepted")["matched"]),
        [&widgets.name]
    );
    widgets.delete("v2", "w0003").ok();
    widgets.record_when("Done");
    widgets.assert_migrated_to("v2");
}

#[test]
fn a_backup_of_the_first_release_is_laid_out_as_today_and_can_be_put_back() {
    let plane = ControlPlane::exclusive();
    let widgets = backed_up_widgets(&plane);
    let (path, saved) = (file("backup.path"), stored("backup.json"));
    let uid = saved["metadata"]["uid"].as_str().unwrap();
    widgets.tamper("a", |object| {
        object["metadata"] = saved["metadata"].clone();
        object["metadata"]
            .as_object_mut()
            .unwrap()
            .remove("resourceVersion");
    });
    let (restow, original) = (restow(&widgets), widgets.get("v1", "a"));
    restow.write(&format!("old/{path}"), file("backup.json"));

    restow
        .run(&migration(
            &widgets,
            "--retire v1 --allow-loss spec.legacy --backup new",
        ))
        .done();

    let revision = |object: &Value| {
        format!(
            "{uid}.{}.",
            object["metadata"]["resourceVersion"].as_str().unwrap()
        )
    };
    let today = restow
        .folder
        .join("new")
        .join(path.replace(&revision(&saved), &revision(&original)));
    assert_eq!(fs::read_to_string(today).unwrap(), original.to_string());
    widgets.store_as("v1");
    restow.run("restore old").ok();
    for part in ["/spec", "/status", "/metadata/managedFields"] {
        assert_eq!(
            widgets.stored("a").pointer(part),
            saved.pointer(part),
            "{part}"
        );
    }
}

#[test]
fn an_object_that_the_first_release_left_between_its_two_patches_gets_its_owner_back() {
    let plane = ControlPlane::exclusive();
    let widgets = defaulted_widgets(&plane);
    widgets.tamper("a", |object| *object = stored("between-patches.json"));

    migrate(&widgets, "").done();

    widgets.assert_migrated_to("v2");
    assert_eq!(
        owners_of(&widgets.owners("v2", "a"), "/spec/rules/0/name"),
        ["alice"]
    );
}

/// One line for each key, with its type.
fn add_keys(prefix: String, value: &Value, lines: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Null => return,
        Value::Array(items) => {
            return items
                .iter()
                .for_each(|item| add_keys(format!("{prefix}[]"), item, lines));
        }
        Value::Object(fields) => {
            fields
                .iter()
                .for_each(|(key, field)| add_keys(format!("{prefix}.{key}"), field, lines));
            "object"
        }
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    lines.insert(format!("{prefix}: {kind}"));
}

/// One line for each field of an OpenAPI or JSON schema, with its type and enum members.
fn add_fields(prefix: String, schema: &Value, lines: &mut BTreeSet<String>) {
    lines.insert(format!("{prefix}: {}", schema["type"]));
    lines.extend(
        strings(&schema["enum"])
            .iter()
            .map(|member| format!("{prefix} = {member}")),
    );
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        add_fields(format!("{prefix}.{name}"), field, lines);
    }
    if let Some(items) = schema.get("items") {
        add_fields(format!("{prefix}[]"), items, lines);
    }
}

fn add_flags(restow: &Restow, lines: &mut BTreeSet<String>) {
    for command in ["check", "migrate", "run", "rbac", "completions"] {
        let help = restow
            .script(&format!("COLUMNS=10000 restow {command} -h"))
            .ok();
        for line in help
            .lines()
            .map(str::trim)
            .filter(|line| line.starts_with('-'))
        {
            let (flag, description) = line.split_once("  ").unwrap_or((line, ""));
            lines.insert(format!("flag {command} {flag}"));
            let notes = description
                .split('[')
                .filter_map(|note| note.split_once(']')?.0.split_once(": "));
            for (kind, values) in notes {
                lines.extend(
                    values
                        .split(", ")
                        .map(|value| format!("flag {command} {flag} {kind} {value}")),
                );
            }
        }
    }
}

fn add_manifests(lines: &mut BTreeSet<String>) {
    let read = |path: &str| -> Value {
        serde_saphyr::from_str(&fs::read_to_string(repository().join(path)).unwrap()).unwrap()
    };
    for plural in ["migrationpolicies", "storagemigrations"] {
        for version in read(&format!("crds/yaml/{plural}.yaml"))["spec"]["versions"]
            .as_array()
            .unwrap()
        {
            let prefix = format!("crd {plural} {} ", version["name"].as_str().unwrap());
            add_fields(prefix, &version["schema"]["openAPIV3Schema"], lines);
        }
    }
    for chart in ["chart", "hook"] {
        add_keys(
            format!("value {chart} "),
            &read(&format!("manifests/{chart}/values.yaml")),
            lines,
        );
        add_fields(
            format!("values-schema {chart} "),
            &read(&format!("manifests/{chart}/values.schema.json")),
            lines,
        );
    }
}

fn add_output_and_metrics(plane: &Arc<ControlPlane>, lines: &mut BTreeSet<String>) {
    let webhook = Conversion::everything().webhook();
    let mapped = Conversion::everything()
        .definition(&webhook)
        .install_on(plane);
    mapped
        .apply(
            "alice v1",
            "a",
            json!({"spec": {"id": "x", "colour": "red"}}),
        )
        .ok();
    mapped.store_as("v2");
    let (at_risk, due) = (widgets_with_data_at_risk(plane), due_widgets_on(plane, 1));
    let restow = restow(&due);
    let names = format!("{} {} {}", mapped.name, at_risk.name, due.name);
    for (command, flags) in [
        ("migrate", "--dry-run --retire v1,v9"),
        ("check", "--remove v1,v9"),
    ] {
        let outcome = restow.run(&format!("{command} {names} {flags} -o json"));
        lines.insert(format!("exit {command} when blocked: {}", outcome.code));
        add_keys(format!("json {command} "), &outcome.json(), lines);
    }

    let operator = operate(&restow, &format!("{} {}", due.name, at_risk.name));
    operator.wait_for(&due, "ready");
    operator.wait_for(&at_risk, "stalled");
    for line in operator.metrics().lines() {
        if let Some(name_and_type) = line.strip_prefix("# TYPE ") {
            lines.insert(format!("metric {name_and_type}"));
        } else if let Some((name, labels)) = line.split_once('{') {
            let labels = labels
                .split("\",")
                .filter_map(|label| Some(label.split_once('=')?.0));
            lines.insert(format!(
                "metric {name} by {}",
                Vec::from_iter(labels).join(" ")
            ));
        }
    }
}

fn interface() -> BTreeSet<String> {
    let (plane, mut lines) = (operator_plane(), BTreeSet::new());
    add_flags(&restow_as(&plane, plane.guest()), &mut lines);
    add_manifests(&mut lines);
    add_output_and_metrics(&plane, &mut lines);
    let table = page("blockers.md");
    let reasons = table
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    lines.extend(reasons.map(|reason| format!("reason {reason}")));
    lines
}

#[test]
fn the_flags_json_keys_metrics_crd_fields_and_helm_values_of_the_first_release_are_all_there() {
    let (promised, today) = (file("interface.txt"), interface());

    // The changelog has the upgrade step for each of these.
    let withdrawn = ["json check .notes[]", "json check .crds[].managers[]"];
    let is_withdrawn = |line: &str| withdrawn.iter().any(|start| line.starts_with(start));
    let missing = promised.lines().filter(|line| !today.contains(*line));
    let missing = Vec::from_iter(missing.filter(|line| !is_withdrawn(line)));

    assert_eq!(missing, NONE);
}
