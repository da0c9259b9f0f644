//! Where the operator goes on after a kill.

use std::collections::BTreeSet;

use crate::prelude::*;

/// Kills an operator in the third page of 130 objects. The first page has a blocked one, `w0003`.
fn killed_in_the_third_page(plane: &Arc<ControlPlane>) -> Arc<Kind> {
    let widgets = due_widgets_on(plane, 130);
    widgets.tamper("w0003", |object| {
        object["metadata"]["deletionTimestamp"] = json!("2020-01-01T00:00:00Z")
    });
    let turnstile = Turnstile::to(&plane.api, 115);
    let operator = operate(&restow(&widgets).via(&turnstile.proxy), &widgets.name);
    let record = eventually(
        || widgets.record(),
        |record| record["checkpoint"]["seen"] == 110,
    );
    assert_eq!(reasons(&record["blockers"]), ["Terminating"]);
    drop(operator);
    turnstile.doom_next(&[Fate::Drop; 16]);
    widgets
}

/// The objects that a new operator rewrites before it finds the blocker again.
fn redone(widgets: &Kind, flags: &str) -> usize {
    let restow = restow(widgets);
    let _operator = operate(&restow, &format!("{} {flags}", widgets.name));
    let record = widgets.record_when("Terminating");
    assert_eq!(
        strings(&record["blockers"][0]["objects"]),
        ["default/w0003"]
    );
    widgets.assert_held_in("v1", &["w0003"]);
    BTreeSet::from_iter(
        restow
            .requests()
            .into_iter()
            .filter(Request::is_rewrite)
            .map(|request| request.uri),
    )
    .len()
}

#[test]
fn one_page_is_redone_and_blockers_still_hold_the_trim() {
    let plane = operator_plane();
    let widgets = killed_in_the_third_page(&plane);

    assert_eq!(redone(&widgets, ""), 20);
}

#[test]
fn a_checkpoint_from_another_generation_is_discarded() {
    let plane = operator_plane();
    let widgets = killed_in_the_third_page(&plane);

    widgets.store_as("v1");
    widgets
        .update("bob v2", "w0000", json!({"spec": {"size": 4}}))
        .ok();
    widgets.store_as("v2");

    assert_eq!(redone(&widgets, ""), 129);
}

#[test]
fn a_checkpoint_from_other_options_is_discarded() {
    let plane = operator_plane();
    let widgets = killed_in_the_third_page(&plane);

    assert_eq!(redone(&widgets, "--retire v1"), 129);
}
