//! An object with as many `Update` managers as the server keeps, and a default that makes restow
//! one more.

use crate::prelude::*;

fn crowded_widgets() -> Arc<Kind> {
    let tier = with(text(), json!({"default": "basic"}));
    let widgets = Definition::between(json!({}), json!({"tier": tier})).install();
    widgets
        .apply("alice v1", "a", json!({"spec": {"color": "red"}}))
        .ok();
    for number in 0..10 {
        let spec = json!({"limits": {format!("key{number}"): "x"}});
        widgets
            .update(&format!("manager{number} v1"), "a", json!({"spec": spec}))
            .ok();
    }
    widgets.store_as("v2");
    Arc::new(widgets)
}

#[track_caller]
fn assert_each_manager_has_its_entry(widgets: &Kind) {
    widgets.assert_migrated_to("v2");
    let owners = widgets.owners("v2", "a");
    for number in 0..10 {
        let manager = format!("manager{number}");
        assert_eq!(
            owners_of(&owners, &format!("/spec/limits/key{number}")),
            [&manager]
        );
        assert!(
            widgets
                .entries("a")
                .contains(&format!("{manager} Update v2"))
        );
    }
    assert_eq!(widgets.entries("a").len(), 11);
}

#[test]
fn a_write_between_the_two_patches_merges_no_managers() {
    let widgets = crowded_widgets();

    migrate_with(&widgets, "", (2, Request::is_rewrite), |widgets| {
        widgets
            .update("manager0 v2", "a", json!({"spec": {"size": 1}}))
            .ok();
    })
    .done();

    assert_each_manager_has_its_entry(&widgets);
    assert_eq!(
        owners_of(&widgets.owners("v2", "a"), "/spec/size"),
        ["manager0"]
    );
}

#[test]
fn a_kill_between_the_two_patches_merges_no_managers() {
    let widgets = crowded_widgets();
    let turnstile = Turnstile::to(&widgets.plane.api, 1);
    let killed = restow(&widgets)
        .via(&turnstile.proxy)
        .spawn(&migration(&widgets, ""));
    until(|| turnstile.is_holding());
    drop(killed);

    migrate(&widgets, "").done();

    assert_each_manager_has_its_entry(&widgets);
}
