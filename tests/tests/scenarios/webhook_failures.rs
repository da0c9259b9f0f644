//! A conversion webhook that is down, slow or flaky, or that refuses one object.

use std::{thread::sleep, time::Duration};

use restow_tests::reshape::Conversion;

use crate::prelude::*;

/// Objects `w0` and up in v1, behind a webhook that asks `trouble` before each conversion.
fn troubled_widgets(
    count: usize,
    trouble: impl Fn(&Value) -> Result<(), String> + Send + Sync + 'static,
) -> (Arc<Kind>, Arc<Webhook>) {
    let conversion = Conversion::everything();
    let (converter, armed) = (conversion.clone(), Arc::new(AtomicBool::new(false)));
    let is_armed = armed.clone();
    let webhook = Webhook::conversion(move |object, to| {
        if is_armed.load(Relaxed) {
            trouble(object)?;
        }
        converter.convert(object, to)
    });
    let widgets = conversion.definition(&webhook).install();
    widgets
        .apply(
            "alice v1",
            "w0",
            json!({"spec": {"id": "x", "colour": "red", "tags": ["a"]}}),
        )
        .ok();
    widgets
        .update("bob v1", "w0", json!({"spec": {"cpu": 1}}))
        .ok();
    widgets.copy(
        "w0",
        (1..count).map(|number| format!("w{number}")),
        |_, json| json.to_owned(),
    );
    widgets.store_as("v2");
    armed.store(true, Relaxed);
    (Arc::new(widgets), Arc::new(webhook))
}

#[track_caller]
fn assert_whole(widgets: &Kind) {
    widgets.assert_migrated_to("v2");
    for name in widgets.snapshot().keys() {
        let mut object = widgets.stored(name);
        let spec = json!({
            "id": "x",
            "color": "red",
            "marks": [{"name": "a"}],
            "resources": {"cpu": 1},
            "origin": "converted",
        });
        assert_eq!(object["spec"], spec);
        let owned = [0, 1]
            .map(|index| object["metadata"]["managedFields"][index]["fieldsV1"]["f:spec"].take());
        let alice = json!({
            "f:id": {},
            "f:color": {},
            "f:marks": {r#"k:{"name":"a"}"#: {".": {}, "f:name": {}}},
        });
        assert_eq!(
            owned,
            [alice, json!({"f:resources": {"f:cpu": {}}})],
            "the entries of {name}"
        );
    }
}

#[test]
fn a_webhook_that_is_down_is_named_and_costs_nothing() {
    let (widgets, webhook) = troubled_widgets(3, |_| Ok(()));
    let before = widgets.snapshot();
    webhook.stop();

    let blocker = migrate(&widgets, "--retire v1 --patience 1s").blocked_by("WebhookFailed");

    assert_eq!(widgets.snapshot(), before);
    assert_eq!(widgets.stored_versions(), ["v1", "v2"]);
    assert_mentions(&blocker["message"], &[&webhook.url()]);
}

#[test]
fn the_sweep_finishes_by_itself_once_the_webhook_is_back() {
    let (widgets, webhook) = troubled_widgets(4, |_| Ok(()));
    let outage = webhook.clone();

    migrate_with(
        &widgets,
        "--retire v1 --concurrency 1 --patience 30s",
        (2, Request::is_rewrite),
        move |_| {
            outage.stop();
            std::thread::spawn(move || {
                sleep(Duration::from_secs(2));
                outage.start();
            });
        },
    )
    .done();

    assert_whole(&widgets);
}

#[test]
fn a_flaky_and_slow_webhook_costs_no_entry_and_no_value() {
    let calls = AtomicUsize::new(0);
    let (widgets, _webhook) = troubled_widgets(8, move |_| match calls.fetch_add(1, Relaxed) {
        call if call % 23 == 0 => Err("try again".into()),
        call => {
            sleep(Duration::from_millis(if call % 41 == 0 { 300 } else { 0 }));
            Ok(())
        }
    });

    migrate(&widgets, "--retire v1 --patience 30s").done();

    assert_whole(&widgets);
}

fn refuse_w2(object: &Value) -> Result<(), String> {
    if object["metadata"]["name"] == "w2" {
        Err("cannot parse the colour \"red\"".into())
    } else {
        Ok(())
    }
}

#[test]
fn one_object_that_cannot_be_converted_is_named_and_the_others_migrate() {
    let (widgets, _webhook) = troubled_widgets(5, refuse_w2);

    let blocker = migrate(&widgets, "--retire v1 --patience 2s").blocked_by("WebhookFailed");

    widgets.assert_held_in("v1", &["w2"]);
    assert_eq!(strings(&blocker["objects"]), ["default/w2"]);
    assert_mentions(
        blocker["message"].as_str().unwrap(),
        &[r#"cannot parse the colour "*""#],
    );
    let command = commands_in(&blocker["remedy"])[0];
    assert_mentions(command, &["'w2' --namespace 'default'"]);
    assert_mentions(
        restow(&widgets).script(command).stderr,
        &["cannot parse the colour", "red"],
    );
}

#[test]
fn a_list_that_cannot_go_on_says_after_which_object_it_stops() {
    let (widgets, _webhook) = troubled_widgets(5, refuse_w2);
    widgets.serve("v1", false);

    let blocker =
        migrate(&widgets, &format!("--patience 2s {ANY_LOSS}")).blocked_by("WebhookFailed");

    widgets.assert_held_in("v1", &["w2", "w3", "w4"]);
    assert_mentions(&blocker["message"], &["stops after default/w1"]);
    assert!(
        !blocker.to_string().contains("cannot parse"),
        "no value can be masked"
    );
}
