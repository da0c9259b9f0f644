//! Live objects and other manifests against the rules of a release.

use std::collections::BTreeSet;

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::{check_versions::reader, prelude::*};

/// The CRD as a release has it, with these fields in the spec of its one version.
fn with_fields(widgets: &Kind, fields: &Value) -> Value {
    let mut crd = widgets.released(&["v1"]);
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] =
        object(fields.clone());
    crd
}

fn check_release(restow: &Restow, release: impl ToString, flags: &str) -> Outcome {
    restow.write("next.yaml", release);
    restow.run(&checking(&format!("-f next.yaml {flags}")))
}

#[test]
fn an_object_with_one_key_twice_is_named_and_its_value_is_not() {
    let port = json!({"name": text(), "port": integer()});
    let widgets = Definition::empty()
        .version("v1", json!({"ports": list(object(port.clone()))}))
        .install();
    let ports = |second| {
        json!({
            "spec": {"ports": [{"name": "hunter2", "port": 1}, {"name": second, "port": 2}]},
        })
    };
    widgets.apply("alice v1", "fine", ports("other")).ok();
    let (restow, release) = (
        reader(&widgets),
        with_fields(&widgets, &json!({"ports": keyed("name", port)})),
    );
    check_release(&restow, &release, "").done();
    widgets.apply("alice v1", "twice", ports("hunter2")).ok();

    let problem = check_release(&restow, &release, "").blocked_by("Invalid");

    assert_eq!(
        [strings(&problem["objects"]), strings(&problem["paths"])],
        [["default/twice"], ["spec.ports"]]
    );
    assert!(!problem.to_string().contains("hunter2"));
    check_release(&restow, &release, "--accept Invalid").done();
}

#[test]
fn a_rule_that_cannot_be_evaluated_leaves_the_verdict_open() {
    let widgets = Definition::empty()
        .version("v1", json!({"code": text()}))
        .install();
    widgets
        .apply("alice v1", "a", json!({"spec": {"code": "x"}}))
        .ok();
    let release = with_fields(
        &widgets,
        &json!({"code": with(text(), json!({"format": "isbn"}))}),
    );

    assert_mentions(
        check_release(&restow(&widgets), release, "")
            .exits(2)
            .cause("NotChecked"),
        &["isbn", "default/a"],
    );
}

#[test]
fn a_crd_that_the_server_would_refuse_is_a_problem() {
    let widgets = Definition::empty()
        .version("v1", json!({"size": integer()}))
        .install();
    let mut rescoped = widgets.released(&["v1"]);
    rescoped["spec"]["scope"] = json!("Cluster");
    let badly_defaulted = with_fields(
        &widgets,
        &json!({"size": with(integer(), json!({"default": "x"}))}),
    );
    let before = widgets.crd();

    assert_mentions(
        check_release(&reader(&widgets), rescoped, "").blocked_by("ReleaseRefused"),
        &["spec.scope"],
    );
    assert_mentions(
        check_release(&restow(&widgets), badly_defaulted, "").blocked_by("ReleaseRefused"),
        &["default"],
    );
    assert_eq!(widgets.crd(), before);
}

#[test]
fn a_property_that_yaml_turns_into_true_is_missed() {
    let widgets = Definition::empty()
        .version("v1", json!({"y": text()}))
        .install();
    widgets
        .apply("alice v1", "a", json!({"spec": {"y": "1"}}))
        .ok();
    let (restow, quoted) = (
        restow(&widgets),
        format!("---\n{:#}", widgets.released(&["v1"])),
    );
    check_release(&restow, &quoted, "").done();

    let problem =
        check_release(&restow, quoted.replace(r#""y":"#, "y:"), "").blocked_by("WouldLoseData");

    assert_eq!(strings(&problem["paths"]), ["spec.y"]);
    restow
        .script("kubectl apply --server-side --force-conflicts -f next.yaml")
        .ok();
    assert_mentions(
        &widgets.crd()["spec"]["versions"][0]["schema"],
        &[r#""true":{"#],
    );
}

#[test]
fn a_manifest_is_held_against_a_crd_that_only_the_cluster_has() {
    let widgets = Definition::alike().install();
    let (restow, manifest) = (reader(&widgets), widgets.manifest("v1", "lamp", json!({})));
    check_release(&restow, &manifest, "--allow-empty").ok();
    widgets.serve("v1", false);

    let outcome = eventually(
        || check_release(&restow, &manifest, "--allow-empty"),
        |outcome| outcome.code != 0,
    );

    assert_eq!(
        strings(&outcome.blocked_by("UsedInInput")["objects"]),
        ["lamp (next.yaml:1)"]
    );
}

#[test]
fn a_refusal_that_a_migration_would_meet_is_foreseen() {
    let frozen = json!({"x-kubernetes-validations": [{"rule": "self == oldSelf && self < 5"}]});
    let widgets = Definition::between(
        json!({"code": integer()}),
        json!({"code": with(integer(), frozen)}),
    )
    .install();
    for (name, code) in [("fine", 1), ("refused", 9)] {
        widgets
            .apply("alice v1", name, json!({"spec": {"code": code}}))
            .ok();
    }
    widgets.store_as("v2");
    let before = widgets.snapshot();

    let report = check(&widgets, "--remove v1").exits(1).report();

    assert_eq!(reasons(&report["blockers"]), ["Invalid"]);
    assert_eq!(
        strings(&report["blockers"][0]["objects"]),
        ["default/refused"]
    );
    assert_eq!(widgets.snapshot(), before);
    let as_reader = reader(&widgets).run(&checking(&format!("{} --remove v1", widgets.name)));
    assert_mentions(as_reader.exits(1).cause("NotChecked"), &["none were sent"]);
}

/// The schema of a field, rules that it can get, and values that it can have.
fn field_kinds() -> Vec<(Value, Vec<Value>, Vec<Value>)> {
    let cel = |rules: &[&str]| {
        Vec::from_iter(
            rules
                .iter()
                .map(|rule| json!({"x-kubernetes-validations": [{"rule": rule}]})),
        )
    };
    let formats = "date date-time ipv4 ipv6 cidr mac hostname uri email uuid uuid4 byte duration \
         hexcolor password int32";
    let formats = Vec::from_iter(formats.split(' ').map(|format| json!({"format": format})));
    let items = |list: Value| list.as_array().unwrap().clone();
    let texts = json!([
        "",
        "a",
        "ab",
        "Ab-1",
        "äöü",
        "a b",
        "12",
        "/path",
        "https://a.example/x",
        "me@a.example",
        "10.0.0.1",
        "10.0.0.256",
        "10.0.0.0/8",
        "10.0.0.0/33",
        "fe80::1",
        "01:23:45:67:89:ab",
        "2026-01-31",
        "2026-02-30",
        "2026-01-31T10:00:00Z",
        "2026-01-31T10:00",
        "1h30m",
        "YQ==",
        "#fff",
        "123e4567-e89b-42d3-a456-426614174000",
    ]);
    let item = json!({"name": with(text(), json!({"maxLength": 9})), "weight": integer()});
    vec![
        (
            with(text(), json!({"maxLength": 64})),
            [
                items(json!([
                    {"enum": ["a", "ab"]},
                    {"minLength": 2},
                    {"maxLength": 3},
                    {"pattern": r"^\w+$"},
                    {"pattern": "(?i)^[[:alpha:]]+-"},
                    {"anyOf": [{"pattern": "^a"}, {"minLength": 9}]},
                    {"not": {"enum": ["a"]}},
                    {"anyOf": [{"format": "ipv4"}, {"format": "cidr"}]},
                    {"oneOf": [{"format": "date"}, {"format": "uuid"}, {"maxLength": 2}]},
                    {"not": {"format": "mac"}},
                ])),
                cel(&[
                    "self.size() <= 3",
                    "self.matches('^[a-z]+$')",
                    "!self.contains('.') || self.startsWith('10')",
                    "self.lowerAscii() == self",
                ]),
            ]
            .concat(),
            items(texts.clone()),
        ),
        (text(), formats, items(texts)),
        (
            with(text(), json!({"nullable": true})),
            [
                items(json!([{"enum": ["a"]}, {"minLength": 2}, {"nullable": false}])),
                cel(&["self == 'a'"]),
            ]
            .concat(),
            items(json!([null, "a", "ab"])),
        ),
        (
            list(with(integer(), json!({"nullable": true}))),
            vec![list(integer())],
            items(json!([[1], [1, null]])),
        ),
        (
            object(
                json!({"a_b": integer(), "c__d": integer(), "ratio": {"type": "number"}, "in": text()}),
            ),
            cel(&[
                "self.a_b > 0",
                "has(self.c__underscores__d)",
                "self.ratio * 2.0 > 1.0",
                "has(self.__in__)",
            ]),
            items(json!([{"a_b": 1, "ratio": 1}, {"a_b": 0, "c__d": 1, "ratio": 0.25, "in": "x"}])),
        ),
        (
            integer(),
            [
                items(json!([
                    {"minimum": 1},
                    {"maximum": 4, "exclusiveMaximum": true},
                    {"multipleOf": 2},
                    {"enum": [0, 4]},
                ])),
                cel(&["self % 2 == 0 && self > -1", "self in [1, 4]"]),
            ]
            .concat(),
            items(json!([-2, 0, 1, 3, 4, 5_000_000_001_i64])),
        ),
        (
            with(list(text()), json!({"maxItems": 9})),
            [
                items(json!([
                    {"minItems": 1},
                    {"maxItems": 2},
                    {"x-kubernetes-list-type": "set"},
                    {"items": {"type": "string", "enum": ["a"]}},
                ])),
                cel(&["'b' in self", "self.exists_one(x, x == 'a')"]),
            ]
            .concat(),
            items(json!([[], ["a"], ["a", "a"], ["a", "b", "c"]])),
        ),
        (
            with(
                list(with(
                    object(item.clone()),
                    json!({
                        "required": ["name"],
                    }),
                )),
                json!({"maxItems": 9}),
            ),
            [
                vec![keyed("name", item)],
                cel(&[
                    "self.all(x, x.weight > 1)",
                    "self.all(x, !has(x.weight) || x.weight > 1)",
                    "self.map(x, x.name).size() < 2",
                    "self.exists(x, x.weight == 3)",
                    "!self.all(x, x.weight < 3)",
                ]),
            ]
            .concat(),
            items(json!([
                [{"name": "a"}],
                [{"name": "a"}, {"name": "b", "weight": 3}],
                [{"name": "a", "weight": 2}, {"name": "a", "weight": 1}],
                [{"name": "a", "weight": 2}, {"name": "b", "weight": 3}],
            ])),
        ),
        (
            with(map(integer()), json!({"maxProperties": 9})),
            [
                items(json!([
                    {"minProperties": 1},
                    {"maxProperties": 1},
                    {"additionalProperties": {"type": "integer", "maximum": 1}},
                ])),
                cel(&["'a' in self", "self.all(key, self[key] < 2)"]),
            ]
            .concat(),
            items(json!([{}, {"a": 1}, {"a": 1, "b.c": 2}])),
        ),
    ]
}

/// Gives the number of objects that the server refuses, and of those that it takes.
fn agrees_with_the_server(seed: u64) -> [usize; 2] {
    let mut random = StdRng::seed_from_u64(seed);
    let (mut old, mut new, mut specs) = (json!({}), json!({}), Vec::new());
    for (number, (schema, rules, values)) in field_kinds().into_iter().cycle().take(27).enumerate()
    {
        let field = format!("field{number}");
        new[&field] = with(schema.clone(), rules.choose(&mut random).unwrap().clone());
        old[&field] = schema;
        let chosen = values.iter().filter(|_| random.random_bool(0.6));
        specs.extend(chosen.map(|value| json!({"spec": {&field: value}})));
    }
    let [widgets, judge] =
        [&old, &new].map(|fields| Definition::empty().version("v1", fields.clone()).install());
    let mut refused = BTreeSet::new();
    for (number, spec) in specs.iter().enumerate() {
        let name = format!("w{number}");
        widgets.post("alice v1", &name, spec.clone()).ok();
        refused.extend(
            (judge.post("alice v1 dry-run", &name, spec.clone()).code == 422).then_some(number),
        );
    }

    let report = check_release(&reader(&widgets), with_fields(&widgets, &new), "").report();

    let named_in = |list: &str| {
        let names = report[list]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|cause| strings(&cause["objects"]));
        BTreeSet::<usize>::from_iter(names.map(|name| name["default/w".len()..].parse().unwrap()))
    };
    let (found, not_checked) = (named_in("problems"), named_in("notChecked"));
    let describe = |number: &usize| {
        let (field, value) = specs[*number]["spec"]
            .as_object()
            .unwrap()
            .iter()
            .next()
            .unwrap();
        format!("{value} against {}", new[field])
    };
    let [found, expected] =
        [&found, &(&refused - &not_checked)].map(|all| Vec::from_iter(all.iter().map(describe)));
    assert_same(found, expected, &format!("seed {seed}"));
    for open in not_checked.iter().map(describe) {
        assert!(
            (!open.is_ascii() && open.contains("size")) || open.contains("format"),
            "seed {seed}: {open}"
        );
    }
    [refused.len(), specs.len() - refused.len()]
}

#[test]
fn generated_rules_refuse_exactly_the_objects_that_the_server_does() {
    let _kept_between_seeds = ControlPlane::shared();
    let results = Vec::from_iter(
        seeds(0..4).map(|seed| std::panic::catch_unwind(|| agrees_with_the_server(seed))),
    );
    let counts: Vec<_> = results
        .into_iter()
        .map(|result| result.expect("a seed differs"))
        .collect();

    let [refused, taken] = [0, 1].map(|side| counts.iter().map(|count| count[side]).sum::<usize>());
    println!("the server refused {refused} objects, and took {taken}");
    assert!(refused > 0 && taken > 0);
}

#[test]
fn a_version_that_the_release_adds_is_judged_too_and_takes_null_for_absent() {
    let fields = json!({"note": with(text(), json!({"nullable": true}))});
    let widgets = Definition::empty().version("v1", fields.clone()).install();
    for (name, note) in [("null", Value::Null), ("set", json!("x"))] {
        widgets
            .post("alice v1", name, json!({"spec": {"note": note}}))
            .ok();
    }
    let mut release = widgets.released(&["v1"]);
    let mut added = with(
        release["spec"]["versions"][0].clone(),
        json!({"name": "v2", "storage": false}),
    );
    added["schema"]["openAPIV3Schema"]["properties"]["spec"]["x-kubernetes-validations"] =
        json!([{"rule": "has(self.note)"}]);
    release["spec"]["versions"]
        .as_array_mut()
        .unwrap()
        .push(added);
    let restow = restow(&widgets);

    let notice = check_release(&restow, release, "")
        .exits(0)
        .cause("Invalid");

    assert_eq!(strings(&notice["objects"]), ["default/null"]);
    restow
        .script("kubectl apply --server-side --force-conflicts -f next.yaml")
        .ok();
    let create =
        |note: Value| widgets.post("alice v2 dry-run", "new", json!({"spec": {"note": note}}));
    until(|| create(json!("x")).is_ok());
    assert_eq!(create(Value::Null).code, 422);
}
