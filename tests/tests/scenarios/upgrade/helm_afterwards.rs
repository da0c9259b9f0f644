//! What the real Helm does next with a release that holds Widgets.

use restow_tests::helm::record;

use super::{release_of, renaming, upgrading};
use crate::prelude::*;

/// A chart that is deployed as the release `shop`.
struct Chart {
    restow: Restow,
    program: &'static str,
}

impl Chart {
    fn new(plane: &Arc<ControlPlane>, program: &'static str) -> Self {
        let restow = restow_as(plane, plane.migrator()).with_tools(&tools());
        restow.write(
            "chart/Chart.yaml",
            "{apiVersion: v2, name: chart, version: 1.0.0}",
        );
        Self { restow, program }
    }

    fn put(&self, name: &str, manifest: impl ToString) {
        self.restow
            .write(&format!("chart/templates/{name}.yaml"), manifest);
    }

    fn helm(&self, arguments: &str) -> Outcome {
        self.restow.script(&format!("{} {arguments}", self.program))
    }

    fn deploy(&self) {
        self.helm("upgrade --install shop ./chart").ok();
    }

    /// The upgrade fails at an object that comes after all others.
    fn deploy_and_fail(&self, widgets: &Kind, flags: &str) {
        let mut invalid = widgets.manifest("v2", "zz", json!({"spec": {"size": 1}}));
        invalid["metadata"]["labels"] = json!({"a": "not a label"});
        self.put("zz", invalid);
        let _ = self.helm(&format!("upgrade shop ./chart {flags}")).exits(1);
        self.restow.script("rm chart/templates/zz.yaml").ok();
    }

    fn prepare(&self, flags: &str) -> Outcome {
        let upgrade = upgrading(&format!("-f - --settle 1s --prepare {flags}"));
        self.helm(&format!(
            "template shop ./chart | restow {}",
            upgrade.replace("--shallow", "")
        ))
    }
}

impl Drop for Chart {
    fn drop(&mut self) {
        let _ = self
            .restow
            .script("kubectl delete secrets -l owner=helm,name=shop");
    }
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn a_converted_record_rolls_back_whole_and_its_test_hook_runs() {
    for (program, atomic) in [("helm3", "--atomic"), ("helm", "--rollback-on-failure")] {
        let plane = ControlPlane::exclusive();
        let (definition, _webhook) = renaming(Arc::new(AtomicBool::new(true)));
        let all = definition.manifest(&plane);
        let widgets = Kind::applied_by("admin", &plane, &release_of(&all, &["v1"]));
        let chart = Chart::new(&plane, program);
        let widget = |version, name, spec| widgets.manifest(version, name, json!({"spec": spec}));
        let mut hook = widget("v1", "probe", json!({"colour": "grey"}));
        hook["metadata"]["annotations"] = json!({"helm.sh/hook": "test"});
        chart.put("probe", hook);
        for colour in ["blue", "red"] {
            chart.put("lamp", widget("v1", "lamp", json!({"colour": colour})));
            chart.deploy();
        }
        widgets
            .update("bob v1", "lamp", json!({"spec": {"size": 3}}))
            .ok();
        chart.restow.write("next.json", release_of(&all, &["v2"]));

        let report = chart.restow.run(&upgrading("--repair --settle 1s")).done();

        assert_eq!(reasons(&report["notices"]), NONE);
        assert!(!chart.helm("get manifest shop").ok().contains("size"));
        chart.helm("test shop").ok();
        assert_eq!(widgets.stored("probe")["spec"], json!({"color": "grey"}));
        chart.restow.script("rm chart/templates/probe.yaml").ok();
        chart.put("lamp", widget("v2", "lamp", json!({"color": "green"})));
        chart.deploy_and_fail(&widgets, atomic);
        assert_eq!(
            widgets.stored("lamp")["spec"],
            json!({"color": "red", "size": 3})
        );
        chart.helm("rollback shop 1").ok();
        assert_eq!(
            widgets.stored("lamp")["spec"],
            json!({"color": "blue", "size": 3})
        );
    }
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn an_object_that_the_chart_drops_blocks_until_a_repair_lets_helm_delete_it() {
    for program in ["helm3", "helm"] {
        let plane = ControlPlane::exclusive();
        let all = Definition::alike().manifest(&plane);
        let chart = Chart::new(&plane, program);
        chart.put("crd", release_of(&all, &["v1"]));
        chart.deploy();
        let widgets = Kind::existing(&plane, &all);
        let put = |version, name| chart.put(name, widgets.manifest(version, name, json!({})));
        put("v1", "kept");
        put("v1", "dropped");
        chart.deploy();
        chart.put("crd", release_of(&all, &["v2"]));
        put("v2", "kept");
        put("v2", "dropped");
        chart.prepare("--dry-run").done();
        chart.restow.script("rm chart/templates/dropped.yaml").ok();

        chart.prepare("").blocked_by("InHelmRelease");

        chart.prepare("--repair").done();
        chart.deploy();
        assert_eq!(widgets.stored_in("v2"), ["kept"]);
    }
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn the_report_of_a_pipeline_names_a_way_back_that_works() {
    for program in ["helm3", "helm"] {
        let plane = ControlPlane::exclusive();
        let all = Definition::alike().manifest(&plane);
        let chart = Chart::new(&plane, program);
        chart.put("crd", release_of(&all, &["v1"]));
        chart.deploy();
        let widgets = Kind::existing(&plane, &all);
        widgets.make_usual("v1", "a");
        let put = |version| chart.put("lamp", widgets.manifest(version, "lamp", json!({})));
        put("v1");
        chart.deploy();
        let before = widgets.essence();
        chart.put("crd", release_of(&all, &["v2"]));
        put("v2");
        let report = chart.prepare("--repair").exits(0).json();
        chart.deploy_and_fail(&widgets, "");

        assert_eq!(reasons(&report["notices"]), ["Rollback"]);
        carry_out(
            &chart.restow,
            commands_in(&report["notices"][0]["remedy"])[0],
        )
        .ok();

        chart.helm("rollback shop 2").ok();
        assert_eq!(widgets.stored_in("v1"), ["a", "lamp"]);
        assert_eq!(widgets.essence()["a"], before["a"]);
    }
}

#[test]
fn a_repair_says_what_flux_and_an_early_helm_4_will_do_and_a_check_says_it_first() {
    let plane = ControlPlane::exclusive();
    let widgets = migrated_widgets(&plane);
    let mut lamp = widgets.manifest("v1", "lamp", json!({}));
    lamp["metadata"]["labels"] = json!({"helm.toolkit.fluxcd.io/name": "shop"});
    let record = record(
        "shop",
        1,
        "deployed",
        &json!({"manifest": lamp.to_string()}),
    );
    plane.api.put(&record).ok();
    let restow = restow(&widgets);

    let checked = restow.run(&searching(&format!("{} --remove v1", widgets.name)));
    let repaired = restow.run(&repairing(&widgets, "--retire v1"));

    plane.api.delete(&Api::path_of(&record)).ok();
    assert_mentions(checked.cause("AfterRepair"), &["flux suspend"]);
    assert_mentions(
        &repaired.done()["notices"],
        &["flux suspend", "Helm 4.0.0 to 4.1.0"],
    );
}
