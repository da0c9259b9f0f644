//! Helm releases whose manifests name a version that goes.

use restow_tests::helm::record;

use crate::prelude::*;

const HELMS: [(&str, &str); 3] = [
    ("helm", "secret"),
    ("helm3", "secret"),
    ("helm", "configmap"),
];

/// One Helm, with one of its drivers, and a chart that holds a Widget.
struct Helm<'k> {
    widgets: &'k Kind,
    restow: Restow,
    command: String,
}

impl<'k> Helm<'k> {
    fn new(widgets: &'k Kind, (program, driver): (&str, &str)) -> Self {
        let restow = restow(widgets).with_tools(&tools());
        restow.write(
            "chart/Chart.yaml",
            "{apiVersion: v2, name: chart, version: 1.0.0}",
        );
        let command = format!("HELM_DRIVER={driver} {program}");
        Self {
            widgets,
            restow,
            command,
        }
    }

    fn run(&self, arguments: &str) -> Outcome {
        self.restow.script(&format!("{} {arguments}", self.command))
    }

    fn deploy(&self, version: &str, spec: &str) -> Outcome {
        let api_version = self.widgets.api_version(version);
        let widget = format!(
            "# Was {api_version}\napiVersion: {api_version}\nkind: Widget\nmetadata: {{name: \
             lamp}}\nspec: {spec}\n"
        );
        self.restow.write("chart/templates/widget.yaml", widget);
        self.run("upgrade --install shop ./chart --set password=hunter2")
    }

    fn manifest(&self, revision: u32) -> String {
        self.run(&format!("get manifest shop --revision {revision}"))
            .ok()
    }

    fn check(&self) -> Outcome {
        self.restow
            .run(&searching(&format!("{} --remove v1", self.widgets.name)))
    }

    fn entries_of_records(&self) -> String {
        let list = "kubectl get secrets,configmaps -l owner=helm -o jsonpath='{..managedFields}'";
        self.restow.script(list).ok()
    }
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn after_a_repair_a_release_can_be_upgraded_rolled_back_and_uninstalled() {
    for (index, helm) in HELMS.into_iter().enumerate() {
        let plane = ControlPlane::exclusive();
        let widgets = Definition::alike().install_on(&plane);
        let helm = Helm::new(&widgets, helm);
        helm.deploy("v1", "{color: red}").ok();
        helm.deploy("v1", "{color: blue}").ok();
        widgets.store_as("v2");
        migrate(&widgets, "").done();
        let (manifest, entries) = (helm.manifest(1), helm.entries_of_records());

        let outcome = helm.check().exits(1);
        assert_eq!(
            strings(&outcome.cause("InHelmRelease")["objects"]),
            ["default/shop (revision 2)"]
        );
        assert!(!outcome.stdout.contains("hunter2"));
        // A repair works before the version is removed, and after.
        if index > 0 {
            widgets.remove("v1").ok();
            assert_ne!(helm.deploy("v2", "{color: green}").code, 0);
        }
        helm.restow.run(&repairing(&widgets, "--retire v1")).done();

        helm.check().done();
        widgets.remove("v1").ok();
        let [old, new] =
            ["v1", "v2"].map(|version| format!("apiVersion: {}", widgets.api_version(version)));
        assert_eq!(helm.manifest(1), manifest.replace(&old, &new));
        assert_eq!(helm.entries_of_records(), entries);
        helm.deploy("v2", "{color: green}").ok();
        helm.run("rollback shop 1").ok();
        assert_eq!(widgets.stored("lamp")["spec"]["color"], "red");
        helm.run("uninstall shop").ok();
        assert!(widgets.snapshot().is_empty());
    }
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn an_earlier_revision_with_a_field_that_has_no_place_is_left() {
    let plane = ControlPlane::exclusive();
    let widgets = Definition::between(json!({"legacy": text()}), json!({})).install_on(&plane);
    let helm = Helm::new(&widgets, HELMS[0]);
    helm.deploy("v1", "{legacy: x}").ok();
    helm.deploy("v1", "{color: blue}").ok();
    widgets.store_as("v2");
    migrate(&widgets, "--retire v1").done();
    let first = helm.manifest(1);

    let report = helm.restow.run(&repairing(&widgets, "--retire v1")).done();

    assert_eq!(helm.manifest(1), first);
    assert_mentions(&report["notices"], &["spec.legacy", "revision 1"]);
    assert_eq!(reasons(&helm.check().done()["notices"]), ["InHelmRelease"]);
    widgets.remove("v1").ok();
    helm.deploy("v2", "{color: green}").ok();
    helm.run("uninstall shop").ok();
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn a_deployed_revision_with_a_field_that_has_no_place_blocks_until_its_loss_is_accepted() {
    let plane = ControlPlane::exclusive();
    let widgets = Definition::between(json!({"legacy": text()}), json!({})).install_on(&plane);
    let helm = Helm::new(&widgets, HELMS[1]);
    helm.deploy("v1", "{legacy: hunter2, color: blue}").ok();
    widgets.store_as("v2");
    migrate(&widgets, "--retire v1 --allow-loss spec.legacy").done();
    widgets.remove("v1").ok();
    let first = helm.manifest(1);

    let blocker = helm
        .restow
        .run(&repairing(&widgets, ""))
        .blocked_by("InHelmRelease");

    assert_eq!(helm.manifest(1), first);
    assert!(!blocker.to_string().contains("hunter2"));
    helm.restow
        .run(&repairing(&widgets, commands_in(&blocker["remedy"])[0]))
        .done();
    assert!(helm.manifest(1).contains("color: blue") && !helm.manifest(1).contains("legacy"));
    helm.deploy("v2", "{color: green}").ok();
    helm.run("uninstall shop").ok();
}

/// Deletes the records again, since every search would see them.
fn with_records(plane: &ControlPlane, records: &[Value], scenario: impl FnOnce()) {
    records
        .iter()
        .for_each(|record| drop(plane.api.put(record).ok()));
    scenario();
    records
        .iter()
        .for_each(|record| drop(plane.api.delete(&Api::path_of(record)).ok()));
}

fn holding_a_widget(widgets: &Kind) -> Value {
    json!({"manifest": format!("---\n{}\n", widgets.manifest("v1", "lamp", json!({})))})
}

#[test]
fn a_release_is_left_alone_while_helm_is_at_work_on_it() {
    let plane = ControlPlane::exclusive();
    let widgets = migrated_widgets(&plane);
    let content = holding_a_widget(&widgets);
    let records = [
        record("busy", 1, "deployed", &content),
        record("busy", 2, "pending-upgrade", &content),
        record("calm", 1, "deployed", &content),
    ];
    with_records(&plane, &records, || {
        let stored = || {
            Vec::from_iter(
                records
                    .iter()
                    .map(|record| plane.api.get(&Api::path_of(record)).ok()),
            )
        };
        let before = stored();

        let blocker = restow(&widgets)
            .run(&repairing(&widgets, "--retire v1"))
            .blocked_by("Contended");

        assert_eq!(strings(&blocker["objects"]), ["default/busy"]);
        assert_eq!(stored()[..2], before[..2]);
        assert_ne!(stored()[2], before[2]);
        let finished = json!({"metadata": {"labels": {"status": "failed"}}});
        plane.api.merge(&Api::path_of(&records[1]), &finished).ok();
        restow(&widgets)
            .run(&repairing(&widgets, "--retire v1"))
            .done();
        assert_ne!(stored()[0], before[0]);
    });
}

#[test]
fn the_release_that_holds_the_crd_is_only_a_notice() {
    let plane = ControlPlane::exclusive();
    let widgets = migrated_widgets(&plane);
    widgets.annotate("meta.helm.sh/release-name", Some("own"));
    widgets.annotate("meta.helm.sh/release-namespace", Some("default"));
    with_records(
        &plane,
        &[record("own", 1, "deployed", &holding_a_widget(&widgets))],
        || {
            let outcome =
                restow(&widgets).run(&searching(&format!("{} --remove v1", widgets.name)));

            assert_mentions(
                outcome.exits(0).cause("InHelmRelease"),
                &["holds this CRD", "default/own"],
            );
        },
    );
}

#[test]
fn a_record_that_is_damaged_or_too_large_is_not_checked_unless_that_is_accepted() {
    let plane = ControlPlane::exclusive();
    let widgets = migrated_widgets(&plane);
    let mut damaged = record("damaged", 1, "deployed", &json!({}));
    damaged["stringData"]["release"] = json!("hunter2");
    let large = record(
        "large",
        1,
        "deployed",
        &json!({"manifest": "hunter2".repeat(3 << 20)}),
    );
    with_records(&plane, &[damaged, large], || {
        let check = |flags| {
            restow(&widgets).run(&searching(&format!("{} --remove v1 {flags}", widgets.name)))
        };

        let unknown = check("").exits(2);

        assert_eq!(unknown.json()["notChecked"][0]["count"], 2);
        assert!(!unknown.stdout.contains("hunter2"));
        assert_mentions(
            &check("--accept NotChecked").exits(0).json()["notices"],
            &["Accepted", "default/large"],
        );
    });
}

#[test]
fn a_search_whose_list_of_secrets_fails_proves_nothing() {
    let plane = ControlPlane::exclusive();
    let widgets = migrated_widgets(&plane);
    let proxy = Proxy::to(&plane.api, |request| {
        match request.uri.contains("/secrets") {
            true => Fate::Drop,
            false => Fate::Forward,
        }
    });
    let restow = restow(&widgets).via(&proxy);

    let checked = restow
        .run(&searching(&format!("{} --remove v1", widgets.name)))
        .exits(2)
        .json();
    let repaired = restow
        .run(&repairing(&widgets, "--retire v1 --patience 1s"))
        .exits(1)
        .json();

    for unsearched in [&checked["notChecked"][0], &repaired["blockers"][0]] {
        assert_eq!(strings(&unsearched["objects"]), ["secrets"]);
    }
}
