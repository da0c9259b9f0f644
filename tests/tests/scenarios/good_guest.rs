//! The load that restow puts on the API server.

use crate::prelude::*;

fn seconds_between(earlier: &Request, later: &Request) -> f64 {
    later.time.duration_since(earlier.time).as_secs_f64()
}

fn page_sizes(restow: &Restow, kind: &Kind) -> Vec<usize> {
    let lists = restow
        .requests()
        .into_iter()
        .filter(|request| request.verb == "list" && request.uri.contains(&kind.group));
    lists
        .filter_map(|list| {
            list.uri
                .split_once("limit=")?
                .1
                .split('&')
                .next()?
                .parse()
                .ok()
        })
        .collect()
}

#[test]
fn one_budget_covers_all_crds_and_a_small_one_does_not_wait_for_a_large_one() {
    let (large, small) = (due_widgets(400), due_widgets(2));
    let restow = restow(&large);

    restow
        .run(&migration(
            &large,
            &format!("{} --qps 80 --concurrency 8", small.name),
        ))
        .done();

    let mut requests = restow.requests();
    requests.sort_by_key(|request| request.time);
    let trim = requests
        .iter()
        .position(|request| request.is_trim() && request.uri.contains(&small.name))
        .unwrap();
    assert!(
        requests[trim..]
            .iter()
            .filter(|request| request.is_rewrite())
            .count()
            > 100
    );
    // The budget lets a tenth of a second's requests go at once.
    assert!(
        seconds_between(&requests[0], requests.last().unwrap())
            > requests.len() as f64 / 80.0 - 0.5
    );
}

#[test]
fn a_429_pauses_every_request_for_as_long_as_the_server_says_from_1_29() {
    let (widgets, unlimited) = (due_widgets(120), due_widgets(150));
    let (api, restow) = (&widgets.plane.api, restow(&widgets));
    let put = |kind: &str, spec: Value| {
        let metadata = json!({"name": restow.user.name});
        api.put(&json!({
            "apiVersion": "flowcontrol.apiserver.k8s.io/v1",
            "kind": kind,
            "metadata": metadata,
            "spec": spec,
        }))
    };
    let limited = json!({
        "nominalConcurrencyShares": 1,
        "borrowingLimitPercent": 0,
        "limitResponse": {"type": "Reject"},
    });
    put(
        "PriorityLevelConfiguration",
        json!({"type": "Limited", "limited": limited}),
    )
    .ok();
    let rule = json!({
        "subjects": [{"kind": "User", "user": {"name": restow.user.name}}],
        "resourceRules": [{
            "apiGroups": [widgets.group],
            "resources": ["*"],
            "verbs": ["patch"],
            "namespaces": ["*"],
        }],
    });
    let schema = json!({
        "priorityLevelConfiguration": {"name": restow.user.name},
        "matchingPrecedence": 500,
        "rules": [rule],
    });
    until(|| {
        put("FlowSchema", schema.clone()).ok()["status"]["conditions"][0]["status"] == "False"
    });

    restow
        .run(&migration(
            &widgets,
            &format!("{} --patience 1m", unlimited.name),
        ))
        .done();

    widgets.assert_migrated_to("v2");
    let mut requests = restow.requests();
    requests.sort_by_key(|request| request.time);
    let refused = Vec::from_iter(
        requests
            .iter()
            .filter(|request| request.code == 429 && request.is_patch()),
    );
    assert!(
        (1..120).contains(&refused.len()),
        "{} requests were refused",
        refused.len()
    );
    for refusal in &refused {
        let again = requests
            .iter()
            .find(|request| request.uri == refusal.uri && request.time > refusal.time);
        assert!(
            again.is_none_or(|again| seconds_between(refusal, again) >= 1.0),
            "{refusal:?} then {again:?}"
        );
    }
    // Only those under way when the refusal came back can arrive during the pause.
    let in_pause = requests
        .iter()
        .filter(|request| (0.0..1.0).contains(&seconds_between(refused[0], request)));
    assert!(in_pause.count() <= 4 * 16);
}

#[test]
fn pages_start_small_and_grow_as_far_as_the_objects_allow() {
    let (light, heavy) = (due_widgets(620), Definition::alike().install());
    heavy
        .apply(
            "alice v1",
            "w",
            json!({"metadata": {"annotations": {"a": "x".repeat(200_000)}}}),
        )
        .ok();
    heavy.copy(
        "w",
        (0..30).map(|number| format!("w{number}")),
        |_, json| json.to_owned(),
    );
    let restow = restow(&light);

    let _ = restow
        .run(&checking(&format!("{} {}", light.name, heavy.name)))
        .exits(1);

    // One list is for the entries, and one for the types of the values.
    assert_eq!(page_sizes(&restow, &light), [10, 100, 500, 500].repeat(2));
    assert_eq!(page_sizes(&restow, &heavy), [10, 10, 10, 10].repeat(2));
}

#[test]
fn every_request_has_a_deadline_and_a_user_agent() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 1);
    let (command, operator) = (restow(&widgets), restow(&widgets));

    command.run(&migration(&widgets, "--no-trim")).done();
    let _running = operate(&operator, &widgets.name);
    widgets.record_when("Done");

    assert!(
        command
            .requests()
            .iter()
            .all(|request| request.uri.contains("timeout="))
    );
    for request in command.requests().into_iter().chain(operator.requests()) {
        assert_eq!(
            request.user_agent,
            concat!("restow/", env!("CARGO_PKG_VERSION")),
            "{request:?}"
        );
    }
}

#[test]
fn a_first_list_of_the_operator_that_hangs_is_sent_again() {
    let (plane, has_hung) = (ControlPlane::shared(), AtomicBool::new(false));
    plane.install_own_crds();
    let proxy = Proxy::to(&plane.api, move |request| {
        match request.uri.contains("/migrationpolicies") {
            true if !has_hung.swap(true, Relaxed) => Fate::Hang,
            true => Fate::Forward,
            // Without the CRDs it starts no work on the other scenarios' kinds.
            false => Fate::Drop,
        }
    });
    let restow = restow_as(&plane, plane.migrator()).via(&proxy);

    let _operator = restow.spawn(&operation(""));

    until(|| restow.count(|request| request.verb == "list") > 0);
}
