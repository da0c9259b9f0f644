use restow_fields::{
    Step,
    testing::{anything, keyed, list, object, set, spec, text},
};
use serde_json::{Value, json};

use super::{MovedOwners, Traced, draft};
use crate::{
    model::Entry,
    release::input::Release,
    testing::{conversion, crd},
};

fn release(conversions: &str) -> Result<Release, String> {
    let fields = json!({
        "look": object(json!({"color": text(), "shade": text()})),
        "acls": list(object(json!({"host": text(), "operations": list(text())}))),
        "ports": keyed(&["id"], json!({"id": text(), "value": text()})),
        "files": list(text()),
        "state": text(),
        "delay": {"type": "string", "pattern": "s$"},
        "mode": {"type": "string", "default": "on"},
        "a": text(),
        "b": text(),
        "any": anything(),
    });
    Release::of_things(&[("v3", fields)], conversions)
}

fn moved_from(version: &str, conversions: &str, spec: Value) -> Result<Value, String> {
    let manifest = json!({"apiVersion": format!("g.io/{version}"), "spec": spec});
    let moved = release(conversions)?.conversions["things.g.io"].moved_manifest(&manifest, &[]);
    moved
        .map(|it| it.value()["spec"].take())
        .map_err(|failure| failure.message())
}

fn moved(moves: &[&str], spec: Value) -> Result<Value, String> {
    moved_from("v1", &conversion("v1", "v3", moves), spec)
}

#[track_caller]
fn assert_fails(result: Result<Value, String>, words: &[&str]) {
    let cause = result.unwrap_err();
    assert!(
        words.iter().all(|it| cause.contains(it)) && !cause.contains("hunter2"),
        "{cause}"
    );
}

#[test]
fn moves_take_values_items_and_keys_and_leave_no_empty_parent() {
    let moves = [
        "from: spec.old.paint.colour, to: spec.look.color",
        r#"from: "spec.acls[].operation", to: "spec.acls[].operations", value: "[self]""#,
        r#"from: spec.pause, to: spec.state, value: "self ? 'paused' : null""#,
        "from: spec.legacy, drop: true",
        "from: spec.limits.*.max, to: spec.any.*",
        r#"from: spec.host, to: "spec.ports[].id""#,
    ];
    let spec = json!({
        "old": {"paint": {"colour": "red"}},
        "acls": [{"operation": "Read"}, {"host": "h"}],
        "pause": false,
        "legacy": 1,
        "limits": {"cpu": {"max": 2}},
        "host": "h",
    });

    let expected = json!({
        "look": {"color": "red"},
        "acls": [{"operations": ["Read"]}, {"host": "h"}],
        "any": {"cpu": 2},
        "ports": [{"id": "h"}],
    });
    assert_eq!(moved(&moves, spec), Ok(expected));
}

#[test]
fn moves_happen_at_once_in_any_order() {
    let mut moves = [
        "from: spec.a, to: spec.b",
        "from: spec.b, to: spec.a",
        "from: spec.paint, to: spec.look",
        "from: spec.paint.colour, to: spec.look.color",
        "from: spec.paint.colour, to: spec.state",
    ];
    let spec = json!({"a": "1", "b": "2", "paint": {"colour": "red", "shade": "dark"}});
    let expected =
        json!({"a": "2", "b": "1", "look": {"color": "red", "shade": "dark"}, "state": "red"});

    for _ in 0..moves.len() {
        moves.rotate_left(1);
        assert_eq!(moved(&moves, spec.clone()), Ok(expected.clone()));
    }
}

#[test]
fn another_value_at_the_destination_blocks_unless_the_move_says_what_to_do() {
    let with = |if_set: &str, file: &str| {
        let each = format!(r#"from: spec.file, to: spec.files, value: "[self]"{if_set}"#);
        moved(&[&each], json!({"file": file, "files": ["a"]})).map(|mut it| it["files"].take())
    };

    assert_fails(
        with("", "hunter2"),
        &["spec.files holds another value", "moves.yaml:8"],
    );
    assert_eq!(with("", "a"), Ok(json!(["a"])));
    assert_eq!(with(", ifSet: keep", "b"), Ok(json!(["a"])));
    assert_eq!(with(", ifSet: append", "b"), Ok(json!(["a", "b"])));
    assert_eq!(with(", ifSet: prepend", "b"), Ok(json!(["b", "a"])));
}

#[test]
fn a_kept_map_a_repeated_item_and_an_emptied_item_stay_as_they_are() {
    let moves = [
        "from: spec.paint, to: spec.look, ifSet: keep",
        "from: spec.more, to: spec.files, ifSet: append",
        r#"from: "spec.acls[].legacy", drop: true"#,
    ];
    let spec = json!({
        "paint": {"shade": "dark"},
        "look": {"color": "red"},
        "files": ["-v", "a"],
        "more": ["-v", "b"],
        "acls": [{"legacy": 1}, {"host": "h"}],
    });

    let expected = json!({
        "look": {"color": "red"},
        "files": ["-v", "a", "-v", "b"],
        "acls": [{}, {"host": "h"}],
    });
    assert_eq!(moved(&moves, spec), Ok(expected));
}

#[test]
fn a_move_within_a_version_goes_by_the_releases_rules_and_leaves_its_defaults() {
    let moves = [
        r#"from: spec.delay, to: spec.delay, value: "self + 's'""#,
        "from: spec.mode, to: spec.state",
    ];
    let release = release(&conversion("v3", "v3", &moves)).unwrap();
    let mover = release.conversions["things.g.io"].mover(&["v3"], None);

    for delay in ["30", "30s"] {
        let object = json!({"spec": {"delay": delay, "mode": "on"}});
        let is_default = |path: &[Step]| path[1].is_field("mode");

        let moved = mover.apply(Traced::at(&object, &[]), &is_default).unwrap();

        assert_eq!(moved.value()["spec"], json!({"delay": "30s", "mode": "on"}));
    }
}

#[test]
fn conversions_chain_across_skipped_releases_and_one_within_a_version_is_made_once() {
    let all = [
        conversion(
            "v3",
            "v3",
            &[r#"from: spec.files, to: spec.files, value: "[self]""#],
        ),
        conversion("v2", "v3", &["from: spec.color, to: spec.look.color"]),
        conversion(
            "v1alpha1",
            "v1beta1",
            &["from: spec.colour, to: spec.color"],
        ),
    ]
    .concat();
    let expected = json!({"look": {"color": "red"}, "files": ["f"]});

    let of_oldest = moved_from("v1alpha1", &all, json!({"colour": "red", "files": "f"}));

    assert_eq!(of_oldest, Ok(expected.clone()));
    assert_eq!(
        moved_from("v1", &all, json!({"color": "red", "files": "f"})),
        Ok(expected.clone())
    );
    assert_eq!(moved_from("v3", &all, expected.clone()), Ok(expected));
}

#[test]
fn a_wrong_move_is_refused_with_its_line_and_the_nearest_path() {
    for (wrong, words) in [
        (
            "from: spec.x, to: spec.look.colr",
            "The nearest path is spec.look.color",
        ),
        (
            "from: spec.x, to: spec.acls.host",
            "The nearest path is spec.acls[].host",
        ),
        ("from: spec.x", "needs to"),
        ("from: spec.x, to: spec.a, drop: true", "takes no to"),
        (
            "from: spec.x, to: spec.a, ifset: keep",
            "unknown field `ifset`",
        ),
        ("from: spec.x, to: spec.a, ifSet: append", "no list"),
        ("from: metadata.name, to: spec.a", "cannot move"),
        ("from: spec..x, to: spec.a", "not a path"),
        ("from: spec.x, to: spec.any.*", "more *"),
        (
            "from: spec.x, to: spec.a, value: 'self +'",
            "does not parse",
        ),
        ("from: spec.x, to: spec.a, value: slef", "unknown name slef"),
        (
            "from: spec.x, to: spec.a, value: self.lower()",
            "calls lower",
        ),
        (
            "from: spec.x, to: spec.a, value: lists.range(9)",
            "calls lists.range",
        ),
    ] {
        assert_fails(
            moved(&["from: spec.y, to: spec.b", wrong], json!({})),
            &["moves.yaml:9: ", words],
        );
    }
    let to_unknown = conversion("v1", "v4", &[]);
    assert_fails(
        moved_from("v1", &to_unknown, json!({})),
        &["moves.yaml:1: ", "no version v4"],
    );
}

#[test]
fn an_old_path_is_held_against_the_clusters_version() {
    let today = crd(
        &["v1 storage"],
        |_| json!({"paint": object(json!({"colour": text()}))}),
    );
    let check = |each: &str| {
        let release = release(&conversion("v1", "v3", &[each])).unwrap();
        let checked = release.conversions["things.g.io"].check_sources(Some(&today.resource));
        checked.map(|()| Value::Null)
    };

    assert!(
        check("from: spec.paint, to: spec.a, value: self.colour + object.metadata.name").is_ok()
    );
    for wrong in [
        "from: spec.paint.color, to: spec.a",
        "from: spec.paint, to: spec.a, value: self.color",
    ] {
        assert_fails(
            check(wrong),
            &["moves.yaml:8: ", "nearest path is spec.paint.colour"],
        );
    }
}

#[test]
fn an_expression_is_bounded_and_its_failure_quotes_no_value() {
    let evaluate = |expression: &str, value: Value| {
        let each = format!("from: spec.x, to: spec.any.y, value: {}", json!(expression));
        moved(&[&each], json!({"x": value, "a": "!"})).map(|mut it| it["any"]["y"].take())
    };
    let doubling = format!("[self]{}", ".map(x, x + x + x + x)".repeat(14));
    let loops = "self.all(a, self.all(b, self.all(c, self.all(d, true))))";

    assert_eq!(
        evaluate("self.map(k, k + object.spec.a)", json!({"b": 1, "a": 1})),
        Ok(json!(["a!", "b!"]))
    );
    assert_eq!(
        evaluate("json.encode(self)", json!([{"a": 1.5}])),
        Ok(json!(r#"[{"a":1.5}]"#))
    );
    assert_eq!(
        evaluate("has(self.n) ? self.n : 2", json!({})),
        Ok(json!(2))
    );
    assert_eq!(
        evaluate("self.filter(x, x > 1).exists(x, x == 2)", json!([1, 2])),
        Ok(json!(true))
    );
    assert_fails(
        evaluate("int(self)", json!("hunter2")),
        &["does not take its value"],
    );
    assert_fails(
        evaluate("self.name", json!("hunter2")),
        &["does not take its value"],
    );
    assert_fails(
        evaluate("self[self.a]", json!({"a": "hunter2"})),
        &["not set"],
    );
    assert_fails(evaluate(&doubling, json!("hunter2")), &["limit"]);
    assert_fails(
        evaluate(loops, json!(vec!["x".repeat(1000); 500])),
        &["limit"],
    );
    assert_fails(
        evaluate("self.replace('x', self)", json!("x".repeat(60_000))),
        &["limit"],
    );
}

#[test]
fn each_owner_gets_the_items_that_its_own_keys_have_become() {
    let each =
        r#"from: spec.limits, to: spec.ports, value: "self.map(k, {'id': k, 'value': self[k]})""#;
    let release = release(&conversion("v1", "v3", &[each])).unwrap();
    let conversions = &release.conversions["things.g.io"];
    let before = json!({"apiVersion": "g.io/v1", "spec": {"limits": {"cpu": "1", "memory": "1"}}});
    let after: Traced = conversions.moved_manifest(&before, &[]).unwrap();
    let (after, target) = (&after, conversions.target_schema());
    let owners = MovedOwners {
        before: &before,
        after,
        target,
        past_webhook: None,
    };

    for key in ["cpu", "memory"] {
        let owned = set(json!({"f:spec": {"f:limits": {format!("f:{key}"): {}}}}));
        let entry = Entry::applied("alice", "g.io/v1".to_owned(), owned);

        let (fields, _) = owners.fields_of(&entry, &spec(json!({"limits": anything()})));

        let item = json!({format!(r#"k:{{"id":"{key}"}}"#): {".": {}, "f:id": {}, "f:value": {}}});
        assert_eq!(fields, set(json!({"f:spec": {"f:ports": item}})));
    }
}

#[test]
fn a_draft_goes_by_names_and_shapes_and_drops_nothing() {
    let reference = || object(json!({"kind": text(), "name": text()}));
    let both = crd(&["v1 storage", "v2"], |version| match version {
        "v1" => json!({
            "colour": text(),
            "targetRef": reference(),
            "tls": object(json!({"caCertRefs": list(reference()), "hostname": text()})),
            "legacy": text(),
        }),
        _ => json!({
            "look": object(json!({"color": text()})),
            "targetRefs": list(reference()),
            "validation": object(json!({"caCertificateRefs": list(reference()), "hostname": text()})),
        }),
    });
    let lost = ["spec.colour", "spec.legacy", "spec.targetRef", "spec.tls"].map(str::to_owned);
    let versions = &both.resource.versions;

    let lines = draft("things.g", (&versions[0], &versions[1]), &lost.into());

    let moves = [
        "- {from: spec.colour, to: spec.look.color}",
        "# - {from: spec.legacy, drop: true}",
        r#"- {from: spec.targetRef, to: spec.targetRefs, value: "[self]"}"#,
        "- {from: spec.tls, to: spec.validation}",
        "- {from: spec.tls.caCertRefs, to: spec.validation.caCertificateRefs}",
    ];
    assert_eq!(
        Vec::from_iter(lines[7..].iter().map(|line| line.trim())),
        moves
    );
}
