//! What it costs to learn a conversion webhook, and objects that do not hold still for it.

use std::{thread, time::Duration};

use restow_tests::reshape::{Conversion, varied};

use crate::prelude::*;

fn dry_runs(restow: &Restow) -> usize {
    restow.count(|request| request.uri.contains("restow-probe"))
}

#[test]
fn objects_of_many_shapes_with_equal_values_cost_one_probe_each() {
    let (widgets, _webhook) = varied::install(&ControlPlane::shared());
    varied::fill_with_optional_fields(&widgets, 120);
    widgets.store_as("v2");
    let owners = || ["w0", "w60", "w119"].map(|name| widgets.owners("v2", name));
    let (before, restow) = (owners(), restow(&widgets));

    restow.run(&migration(&widgets, "--retire v1")).done();

    widgets.assert_migrated_to("v2");
    assert_eq!(owners(), before);
    let (learning, all) = (dry_runs(&restow), restow.requests().len());
    println!("{learning} of {all}");
    assert!(
        learning <= 120 + 150 && all <= 120 * 23 / 10 + 150,
        "{learning} of {all}"
    );
}

#[test]
fn a_long_list_costs_no_more_than_a_short_one() {
    let [short, long] = [3, 30].map(|items| {
        let (widgets, _webhook) = varied::install(&ControlPlane::shared());
        varied::fill_with_lists(&widgets, 12, items);
        widgets.store_as("v2");
        let (before, restow) = (widgets.owners("v2", "w11"), restow(&widgets));

        restow
            .run(&migration(&widgets, "--retire v1 --concurrency 1"))
            .done();

        assert_eq!(widgets.owners("v2", "w11"), before);
        dry_runs(&restow)
    });

    assert!(long <= short && short < 24, "{long} and {short}");
}

#[test]
fn an_object_whose_status_is_written_all_the_time_migrates() {
    let conversion = Conversion::everything();
    let (converter, is_slow) = (conversion.clone(), Arc::new(AtomicBool::new(false)));
    let slow = is_slow.clone();
    let webhook = Webhook::conversion(move |object, to| {
        thread::sleep(Duration::from_millis(if slow.load(Relaxed) {
            20
        } else {
            0
        }));
        converter.convert(object, to)
    });
    let widgets = conversion.definition(&webhook).install();
    let spec = json!({"id": "x", "colour": "red", "tags": ["a"], "timeout": "5s"});
    widgets.apply("alice v1", "a", json!({"spec": spec})).ok();
    widgets
        .update("bob v1", "a", json!({"spec": {"cpu": 1}}))
        .ok();
    widgets
        .update(
            "controller v1 status",
            "a",
            json!({"status": {"colour": "red", "retries": 1}}),
        )
        .ok();
    widgets.store_as("v2");
    let before = widgets.owners("v2", "a");
    is_slow.store(true, Relaxed);
    let is_running = AtomicBool::new(true);

    let (outcome, last_written) = thread::scope(|scope| {
        let controller = scope.spawn(|| {
            let write = |count: &u32| {
                widgets
                    .update(
                        "controller v2 status",
                        "a",
                        json!({"status": {"attempts": count}}),
                    )
                    .ok();
                thread::sleep(Duration::from_millis(100));
            };
            (2..)
                .take_while(|_| is_running.load(Relaxed))
                .inspect(write)
                .last()
        });
        let outcome = migrate(&widgets, "--retire v1 --patience 20s");
        is_running.store(false, Relaxed);
        (outcome, controller.join().unwrap())
    });

    outcome.done();
    widgets.assert_migrated_to("v2");
    assert_eq!(
        widgets.stored("a")["status"]["attempts"],
        json!(last_written)
    );
    assert_eq!(widgets.owners("v2", "a"), before);
}
