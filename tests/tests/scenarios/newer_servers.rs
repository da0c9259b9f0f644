//! Kubernetes 1.37, as a proxy plays it: a write whose conversion fails keeps the old entries.

use restow_tests::reshape::Conversion;

use crate::prelude::*;

#[test]
fn a_rewrite_whose_entries_do_not_stick_is_no_damage_and_is_made_again() {
    let widgets = due_widgets(3);
    let (essence, server) = (widgets.essence(), NewerServer::for_kind(&widgets));
    server.fail_rewrites(2);

    let report = restow(&widgets)
        .via(&server.proxy)
        .run(&migration(&widgets, ""))
        .done();

    widgets.assert_migrated_to("v2");
    assert_eq!((widgets.essence(), server.kept()), (essence, 2));
    assert_eq!(report["objects"]["rewritten"], 3);
}

#[test]
fn entries_that_never_stick_hold_the_trim() {
    let widgets = due_widgets(1);
    let (entries, server) = (widgets.entries("w0000"), NewerServer::for_kind(&widgets));
    server.fail_rewrites(usize::MAX);

    let outcome = restow(&widgets)
        .via(&server.proxy)
        .run(&migration(&widgets, "--patience 1s"));

    assert_mentions(
        outcome.blocked_by("WebhookFailed"),
        &["kept the object's managedFields entries"],
    );
    assert_eq!(
        (widgets.entries("w0000"), widgets.stored_versions().len()),
        (entries, 2)
    );
}

#[test]
fn a_field_that_changed_type_is_still_found() {
    let widgets =
        Definition::between(json!({"weight": text()}), json!({"weight": integer()})).install();
    widgets
        .apply("carol v1", "a", json!({"spec": {"weight": "heavy"}}))
        .ok();
    widgets.store_as("v2");
    let widgets = Arc::new(widgets);
    let (before, server) = (widgets.snapshot(), NewerServer::for_kind(&widgets));

    let report = restow(&widgets)
        .via(&server.proxy)
        .run(&migration(&widgets, ""))
        .exits(1)
        .report();

    assert_eq!(widgets.snapshot(), before);
    assert_eq!(strings(&report["blockers"][0]["paths"]), ["spec.weight"]);
}

/// Renames the set `tags` to `marks`, and converts it only if `x` is its one member. So every probe
/// of that member fails.
fn rename_and_insist(part: &'static str) -> impl Fn(&mut Value, &str) -> Result<(), String> {
    move |object, to| {
        let (old, new) = if to == "v2" {
            ("tags", "marks")
        } else {
            ("marks", "tags")
        };
        let Some(fields) = object.get_mut(part).and_then(Value::as_object_mut) else {
            return Ok(());
        };
        let members = fields
            .remove(old)
            .filter(|members| *members == json!(["x"]));
        fields.insert(new.into(), members.ok_or("unknown members")?);
        Ok(())
    }
}

#[test]
fn a_probe_that_fails_is_not_taken_for_one_that_moved_no_path() {
    for (part, writer) in [("spec", "alice v1"), ("status", "alice v1 status")] {
        let webhook = Webhook::conversion(rename_and_insist(part));
        let fields = |name: &str| json!({name: set(text()), "phase": text()});
        let definition = Definition::empty()
            .version_with_status("v1", fields("tags"), fields("tags"))
            .version_with_status("v2", fields("marks"), fields("marks"));
        let widgets = Arc::new(definition.converted_by(&webhook).install());
        widgets.apply("creator v1", "a", json!({})).ok();
        widgets
            .apply(
                writer,
                "a",
                json!({part: {"tags": ["x"], "phase": "Ready"}}),
            )
            .ok();
        widgets.store_as("v2");
        // Served, v1 would show that the member can only be alice's.
        widgets.serve("v1", false);
        let (before, server) = (widgets.snapshot(), NewerServer::for_kind(&widgets));

        let outcome = restow(&widgets)
            .via(&server.proxy)
            .run(&migration(&widgets, ANY_LOSS));

        assert_eq!(widgets.snapshot(), before, "{outcome:?}");
        outcome.blocked_by("UnmappedOwnership");
        assert!(server.kept() > 0);
    }
}

#[test]
fn owners_stay_exact_behind_a_flaky_webhook() {
    let (conversion, calls) = (Conversion::everything(), Arc::new(AtomicUsize::new(1)));
    let (converter, is_flaky) = (conversion.clone(), Arc::new(AtomicBool::new(false)));
    let flaky = is_flaky.clone();
    let webhook = Webhook::conversion(move |object, to| match calls.fetch_add(1, Relaxed) % 23 {
        0 if flaky.load(Relaxed) => Err("try again".into()),
        _ => converter.convert(object, to),
    });
    let widgets = Arc::new(conversion.definition(&webhook).install());
    let spec = json!({"id": "x", "colour": "red", "tags": ["a", "b", "c"]});
    widgets.apply("alice v1", "a", json!({"spec": spec})).ok();
    widgets
        .apply(
            "bob v1 status",
            "a",
            json!({"status": {"colour": "red", "tags": ["d", "e"]}}),
        )
        .ok();
    widgets.store_as("v2");
    let (original, server) = (widgets.snapshot(), NewerServer::for_kind(&widgets));
    migrate(&widgets, "--retire v1 --no-trim").done();
    let expected = widgets.essence();
    widgets.restore(&original);
    is_flaky.store(true, Relaxed);

    restow(&widgets)
        .via(&server.proxy)
        .run(&migration(&widgets, "--retire v1 --patience 30s"))
        .done();

    widgets.assert_migrated_to("v2");
    assert_eq!(widgets.essence(), expected);
}
