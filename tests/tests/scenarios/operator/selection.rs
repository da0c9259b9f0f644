//! A broad default and its exceptions.

use crate::prelude::*;

#[test]
fn an_exclusion_leaves_a_crd_out_of_a_policy_the_arguments_and_the_commands_alike() {
    let plane = operator_plane();
    let left_out = due_widgets_on(&plane, 1);
    let restow = restow(&left_out);
    let exclusion = format!("!w*.{}", left_out.group);
    let names = format!("'*.example.com' '{exclusion}'");

    let by_command = due_widgets_on(&plane, 1);
    restow.run(&format!("migrate {names} --settle 0s")).ok();
    restow.run(&checking(&format!("{names} --remove v1"))).ok();
    by_command.assert_migrated_to("v2");

    let by_arguments = due_widgets_on(&plane, 1);
    let operator = operate(&restow, &format!("{names} gadgets.example.com"));
    by_arguments.record_when("Done");
    left_out.record_when("NotSelected");
    assert_mentions(operator.log(), &["no CRD matches", "gadgets.example.com"]);
    drop(operator);

    let by_policy = due_widgets_on(&plane, 1);
    let crds = json!({"names": [exclusion, "*.example.com"]});
    plane.put_policy("p", json!({"crds": crds})).ok();
    let _operator = operate(&restow, "");
    by_policy.record_when("Done");
    assert_eq!(plane.policy_when("p", "Accepted")["matchedCount"], 3);
    left_out.await_another_round();
    left_out.assert_held_in("v1", &["w0000"]);
}

#[test]
fn a_command_refuses_an_exclusion_that_stands_alone_or_leaves_nothing_out() {
    let widgets = due_widgets(1);
    let restow = restow(&widgets);

    for command in ["migrate", "check", "repair", "run"] {
        let refusal = restow.run(&format!("{command} '!a.b'")).could_not_run();
        assert_mentions(refusal, &["only leaves CRDs out"]);
    }
    assert_mentions(
        migrate(&widgets, "'!wigdets.*'").could_not_run(),
        &["no CRD matches \"!wigdets.*\""],
    );
    migrate(&widgets, "'!wg'").ok();
    widgets.assert_held_in("v1", &["w0000"]);
    migrate(&widgets, "'!wigdets.*' --ignore-missing").done();
}

#[test]
fn a_narrow_policy_of_higher_priority_beats_a_broad_one_and_idle_patterns_are_reported() {
    let plane = operator_plane();
    let [usual, special] = [(); 2].map(|()| due_widgets_on(&plane, 1));
    let names = [
        "*.example.com",
        "*.example.org",
        "example.com/v1",
        "!gadgets.*",
    ];
    (plane.put_policy("broad", json!({"crds": {"names": names}}))).ok();
    let narrow = json!({"crds": {"names": [special.name]}, "priority": 10, "trim": false});
    plane.put_policy("narrow", narrow).ok();
    (plane.put_policy("void", json!({"crds": {"names": ["!gadgets.*"]}}))).ok();

    let _operator = operate(&restow(&usual), "");

    usual.record_when("Done");
    assert_mentions(&special.record_when("Done")["nextStep"], &["trim"]);
    assert_eq!(usual.stored_versions(), ["v2"]);
    assert_eq!(special.stored_versions(), ["v1", "v2"]);
    let broad = plane.policy_when("broad", "Accepted");
    assert_eq!(strings(&broad["unmatchedNames"]), names[1..]);
    assert_mentions(
        &condition(&broad, "Ready")["message"],
        &["For 1 of them", "can match no CRD's name"],
    );
    assert_eq!(
        plane.policy_when("void", "InvalidPolicy")["matchedCount"],
        0
    );
    (plane.put_policy("void", json!({"crds": {"names": ["gadgets.*"]}}))).ok();
    plane.policy_when("void", "Accepted");
}
