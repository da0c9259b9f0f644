//! The dashboard and the alerts, against a real Prometheus.

use std::fs;

use crate::prelude::*;

fn dashboard() -> Value {
    serde_json::from_str(&fs::read_to_string(repository().join("dashboards/restow.json")).unwrap())
        .unwrap()
}

fn rules(file: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(repository().join("dashboards").join(file)).unwrap())
        .unwrap()
}

fn panels(dashboard: &Value) -> impl Iterator<Item = &Value> {
    dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|panel| panel["type"] != "row")
}

/// It scrapes the operator and evaluates the alerts.
fn prometheus(user: &Restow, operator: &Operator) -> (Running, Api) {
    let target = json!({"targets": [operator.http.url.replace("http://", "")]});
    let config = json!({
        "global": {
            "scrape_interval": "500ms",
            "scrape_timeout": "500ms",
            "evaluation_interval": "1s",
        },
        "rule_files": ["repository/dashboards/alerts.yaml"],
        "scrape_configs": [{"job_name": "restow", "static_configs": [target]}],
    });
    user.write("prometheus.yml", config);
    let address = format!("127.0.0.1:{}", free_port());
    let running = user.spawn_script(&format!("exec prometheus --web.listen-address {address}"));
    (running, Api::new(format!("http://{address}"), ""))
}

/// Whether the query gives a number at some time in the last two minutes.
fn has_data(prometheus: &Api, query: &str) -> bool {
    let now = jiff::Timestamp::now().as_second();
    let mut form =
        form_urlencoded::Serializer::new(format!("start={}&end={now}&step=1&", now - 120));
    let form = form.append_pair("query", query).finish();
    let reply = prometheus.get(&format!("/api/v1/query_range?{form}"));
    let series = reply.body["data"]["result"]
        .as_array()
        .into_iter()
        .flatten();
    series
        .flat_map(|series| series["values"].as_array().unwrap())
        .any(|sample| sample[1] != "NaN")
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn every_dashboard_query_has_data_and_the_stalled_alert_is_pending() {
    let tools = tools();
    let plane = operator_plane();
    let (good, blocked) = (
        due_widgets_on(&plane, 100),
        widgets_with_data_at_risk(&plane),
    );
    let user = restow(&good).with_tools(&tools);
    let child = super::references::make_child(&good);
    let operator = operate(&user, "--qps 50 --references");
    let (_running, prometheus) = prometheus(&user, &operator);
    until(|| has_data(&prometheus, "restow_leader == 1"));

    plane
        .put_policy("all", json!({"crds": {"names": [good.name, blocked.name]}}))
        .ok();

    good.record_when("StillReferenced");
    let dashboard = dashboard();
    for target in panels(&dashboard).flat_map(|panel| panel["targets"].as_array().unwrap()) {
        let query = target["expr"]
            .as_str()
            .unwrap()
            .replace("$crd", ".*")
            .replace("$__rate_interval", "5s");
        eventually(
            || (has_data(&prometheus, &query), &query),
            |(has_data, _)| *has_data,
        );
    }
    let stalled = |kind: &Kind| {
        format!(
            "ALERTS{{alertname='RestowStalled', alertstate='pending', crd='{}'}}",
            kind.name
        )
    };
    until(|| has_data(&prometheus, &stalled(&blocked)));
    assert!(!has_data(&prometheus, &stalled(&good)));
    plane.api.delete(&Api::path_of(&child)).ok();
    good.record_when("Done");
    let can_upgrade = panels(&dashboard).next().unwrap()["targets"][0]["expr"].as_str();
    for (kind, answer) in [(&*good, 0), (&blocked, 1)] {
        let query = can_upgrade.unwrap().replace("$crd", &kind.name);
        until(|| has_data(&prometheus, &format!("({query}) == {answer}")));
    }
    user.write("metrics.txt", operator.metrics());
    user.script("promtool check metrics < metrics.txt").ok();
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn the_alerts_pass_their_rule_tests() {
    let tools = tools();
    let plane = ControlPlane::shared();
    let user = restow_as(&plane, plane.guest()).with_tools(&tools);

    assert_mentions(
        user.script("promtool test rules repository/dashboards/alerts.test.yaml")
            .ok(),
        &["SUCCESS"],
    );
}

#[test]
fn each_alert_has_a_runbook_section_and_a_case_that_fires_and_one_that_does_not() {
    let (alerts, tests) = (rules("alerts.yaml"), rules("alerts.test.yaml"));
    let cases = tests["tests"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|test| test["alert_rule_test"].as_array().unwrap());
    for alert in alerts["groups"][0]["rules"].as_array().unwrap() {
        let name = alert["alert"].as_str().unwrap();
        assert_eq!(
            alert["annotations"]["runbook_url"],
            format!("docs/runbook.md#{}", name.to_lowercase())
        );
        let runbook = page("runbook.md");
        let (_, rest) = runbook.split_once(&format!("\n## {name}\n")).expect(name);
        let entry = rest.split("\n## ").next().unwrap();
        assert!(
            entry.trim_end().ends_with("```"),
            "{name} ends in no command"
        );
        let own = cases.clone().filter(|case| case["alertname"] == name);
        assert_same(
            Vec::from_iter(own.map(|case| case["exp_alerts"][0].is_null())),
            vec![false, true],
            name,
        );
    }
}

#[test]
fn each_panel_has_a_description_and_a_unit() {
    for panel in panels(&dashboard()) {
        let texts = [
            &panel["description"],
            &panel["fieldConfig"]["defaults"]["unit"],
        ];
        assert!(
            texts.iter().all(|text| text.is_string()),
            "{}",
            panel["title"]
        );
    }
}
