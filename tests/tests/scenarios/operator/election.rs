//! Two replicas. The benchmark measures how long a failover takes.

use rustix::process::Signal;

use crate::prelude::*;

fn replica(restow: &Restow, flags: &str) -> Operator {
    Operator::of(restow.spawn(&operation(flags).replace("--no-leader-election ", ""))).ready()
}

fn leads(operator: &Operator) -> bool {
    operator.metric("restow_leader", &[]) == Some(1.0)
}

/// A user whose context has a new namespace, where the Lease goes.
fn in_own_namespace(restow: Restow, kind: &Kind) -> Restow {
    let namespace = kind.group.replace('.', "-");
    kind.plane.create_namespace(&namespace);
    restow
        .script(&format!(
            "kubectl config set-context --current --namespace {namespace}"
        ))
        .ok();
    restow
}

/// The leader gets the signal in the middle of a sweep. Gives its last write of the Lease.
fn fails_over_after(signal: Signal) -> Value {
    let plane = ControlPlane::start(Setup::default()).unwrap();
    plane.install_own_crds();
    let (widgets, turnstile) = (due_widgets_on(&plane, 30), Turnstile::to(&plane.api, 12));
    let [first, second] = [restow(&widgets).via(&turnstile.proxy), restow(&widgets)]
        .map(|r| in_own_namespace(r, &widgets));
    let (before, mut leader) = (
        widgets.essence(),
        replica(&first, &format!("{} --concurrency 1", widgets.name)),
    );
    until(|| turnstile.is_holding());
    let standby = replica(&second, &widgets.name);
    until(|| second.count(|request| request.uri.contains("/leases/")) > 1);
    assert!(leads(&leader) && !leads(&standby) && !standby.metrics().contains("crd="));
    assert_eq!(
        second.count(|request| !["get", "list", "watch"].contains(&request.verb.as_str())),
        0
    );

    leader.running.process.signal(signal);
    until(|| leader.running.process.exit_status().is_some() || leader.log().contains("stopping"));
    turnstile.open();

    widgets.record_when("Done");
    widgets.assert_migrated_to("v2");
    assert_eq!(
        (widgets.essence(), second.count(Request::is_trim)),
        (before, 1)
    );
    let write = first
        .requests()
        .into_iter()
        .rfind(|request| request.uri.contains("/leases") && request.verb != "get");
    let Request { uri, body, .. } = write.unwrap();
    assert_mentions(uri, &[&widgets.group.replace('.', "-")]);
    body
}

#[test]
fn the_standby_finishes_the_sweep_after_a_kill() {
    assert!(fails_over_after(Signal::KILL)["spec"]["holderIdentity"].is_string());
}

#[test]
fn after_sigterm_the_lease_is_freed_by_compare_and_swap() {
    let lease = fails_over_after(Signal::TERM);

    assert!(
        lease["spec"]["holderIdentity"].is_null()
            && lease["metadata"]["resourceVersion"].is_string(),
        "{lease}"
    );
}

#[test]
fn a_leader_that_cannot_renew_stops_writing_before_another_takes_over() {
    let plane = ControlPlane::start(Setup::default()).unwrap();
    plane.install_own_crds();
    let (widgets, is_cut_off) = (
        due_widgets_on(&plane, 200),
        Arc::new(AtomicBool::new(false)),
    );
    let cut_off = is_cut_off.clone();
    let proxy = Proxy::to(&plane.api, move |request| {
        if request.uri.contains("/leases") && cut_off.load(Relaxed) {
            Fate::Hang
        } else {
            Fate::Forward
        }
    });
    let (first, second) = (restow(&widgets).via(&proxy), restow(&widgets));
    let leader = replica(&first, &format!("{} --qps 8 --concurrency 1", widgets.name));
    until(|| first.count(Request::is_rewrite) > 0);
    let _standby = replica(&second, &widgets.name);

    is_cut_off.store(true, Relaxed);

    widgets.record_when("Done");
    widgets.assert_migrated_to("v2");
    let takeover = second
        .requests()
        .into_iter()
        .find(|request| request.verb == "update")
        .unwrap()
        .time;
    assert_eq!(
        first.count(|request| request.verb == "patch" && request.time > takeover),
        0
    );
    assert!(
        second.count(Request::is_trim) == 1
            && !leads(&leader)
            && !leader.metrics().contains("crd=")
    );
}
