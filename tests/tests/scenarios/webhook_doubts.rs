//! Owners that one probe of one value does not show.

use restow_tests::reshape::{Conversion, rename_in_spec};

use crate::{prelude::*, webhook_ownership::reshaped};

/// The fields of spec that a manager's entry names in etcd.
fn owned(widgets: &Kind, name: &str, manager: &str) -> Value {
    let mut entries = widgets.stored(name)["metadata"]["managedFields"].take();
    let mut entries = entries.as_array_mut().unwrap().iter_mut();
    entries.find(|entry| entry["manager"] == manager).unwrap()["fieldsV1"]["f:spec"].take()
}

#[test]
fn the_owner_of_an_enum_owns_both_enums_that_it_becomes() {
    for is_served in [true, false] {
        let (widgets, _webhook) =
            reshaped(&Conversion::of(&["an enum to a pair of enums", "negate"]));
        for (name, provider) in [("a", "queue"), ("b", "pod")] {
            widgets
                .apply("alice v1", name, json!({"spec": {"provider": provider}}))
                .ok();
            widgets
                .apply("bob v1", name, json!({"spec": {"enabled": true}}))
                .ok();
        }
        widgets.store_as("v2");
        widgets.serve("v1", is_served);

        migrate(&widgets, if is_served { "--retire v1" } else { ANY_LOSS }).done();

        for name in ["a", "b"] {
            assert_eq!(
                owned(&widgets, name, "alice"),
                json!({"f:ref": {"f:group": {}, "f:kind": {}}})
            );
            assert_eq!(owned(&widgets, name, "bob"), json!({"f:disabled": {}}));
        }
    }
}

/// The fields in v2 are swapped if `is_swapped` says so of the spec. Nine objects have one of
/// `siblings` each, and equal flags that alice and bob own.
fn keeps_the_owners_of_equal_flags(
    [first, second]: [&'static str; 2],
    is_swapped: fn(&Value) -> bool,
    siblings: impl Fn(usize) -> Value,
) {
    let webhook = Webhook::conversion(move |object, to| {
        let (of_local, of_remote) = if is_swapped(&object["spec"]) {
            (second, first)
        } else {
            (first, second)
        };
        let steps = [
            ("local", "spare"),
            ("remote", of_remote),
            ("spare", of_local),
        ];
        let ordered: Vec<_> = if to == "v2" {
            steps.into()
        } else {
            steps.into_iter().rev().collect()
        };
        ordered
            .into_iter()
            .for_each(|(old, new)| rename_in_spec(object, to, old, new));
        Ok(())
    });
    let fields = |a: &str, b: &str| {
        json!({
            a: boolean(),
            b: boolean(),
            "direction": choice(&["Out", "In"]),
            "via": text(),
            "fast": boolean(),
        })
    };
    let widgets = Definition::between(fields("local", "remote"), fields(first, second))
        .converted_by(&webhook)
        .install();
    for number in 0..9 {
        let name = format!("w{number}");
        widgets
            .apply(
                "alice v1",
                &name,
                json!({"spec": with(siblings(number), json!({"local": true}))}),
            )
            .ok();
        widgets
            .apply("bob v1", &name, json!({"spec": {"remote": true}}))
            .ok();
    }
    widgets.store_as("v2");

    migrate(&widgets, "--retire v1 --concurrency 1").done();

    let owners = |name| {
        [first, second].map(|field| {
            owners_of(&widgets.owners("v2", name), &format!("/spec/{field}")).join(" ")
        })
    };
    assert_eq!(
        [owners("w7"), owners("w8")],
        [["alice", "bob"], ["bob", "alice"]]
    );
}

fn only_the_ninth(number: usize) -> &'static str {
    if number == 8 { "In" } else { "Out" }
}

#[test]
fn equal_flags_that_an_enum_swaps_keep_their_owners() {
    for names in [["source", "dest"], ["local", "remote"]] {
        keeps_the_owners_of_equal_flags(
            names,
            |spec| spec["direction"] == "In",
            |n| json!({"direction": only_the_ninth(n)}),
        );
    }
}

#[test]
fn equal_flags_that_a_text_or_a_missing_field_swaps_keep_their_owners() {
    let names = ["source", "dest"];
    keeps_the_owners_of_equal_flags(
        names,
        |spec| spec["via"] == "In",
        |n| json!({"via": only_the_ninth(n)}),
    );
    keeps_the_owners_of_equal_flags(
        names,
        |spec| spec["via"].is_null(),
        |n| {
            if n == 8 {
                json!({})
            } else {
                json!({"via": "x"})
            }
        },
    );
}

#[test]
fn equal_flags_that_a_text_of_many_values_swaps_keep_their_owners() {
    for names in [["source", "dest"], ["local", "remote"]] {
        keeps_the_owners_of_equal_flags(
            names,
            |spec| {
                spec["via"]
                    .as_str()
                    .is_some_and(|via| via.starts_with("edge"))
            },
            |n| json!({"via": format!("{}-{n}", if n == 8 { "edge" } else { "zone" })}),
        );
    }
}

#[test]
fn equal_flags_that_only_a_combination_swaps_keep_their_owners() {
    keeps_the_owners_of_equal_flags(
        ["source", "dest"],
        |spec| spec["direction"] == "In" && spec["fast"] == true,
        |n| {
            json!({
                "direction": if n % 2 == 0 { "In" } else { "Out" },
                "fast": n % 2 == 1 || n == 8,
            })
        },
    );
}

/// Twenty objects have equal ends, so that no flip of `turned` shows. The last has different ones.
#[test]
fn a_flag_that_decides_where_values_go_is_probed_once_they_differ_and_not_in_every_object() {
    let webhook = Webhook::conversion(|object, to| {
        let new = match object["spec"]["turned"] == true {
            true => ["dest", "source"],
            false => ["source", "dest"],
        };
        for (old, new) in ["local", "remote"].into_iter().zip(new) {
            rename_in_spec(object, to, old, new);
        }
        Ok(())
    });
    let fields = |a: &str, b: &str| json!({a: text(), b: text(), "turned": boolean()});
    let widgets = Definition::between(fields("local", "remote"), fields("source", "dest"))
        .converted_by(&webhook)
        .install();
    let create = |name: &str, remote: &str| {
        let of_alice = json!({"spec": {"local": "here", "turned": false}});
        widgets.apply("alice v1", name, of_alice).ok();
        let of_bob = json!({"spec": {"remote": remote}});
        widgets.apply("bob v1", name, of_bob).ok();
    };
    create("w00", "here");
    let copies = (1..20).map(|number| format!("w{number:02}"));
    widgets.copy("w00", copies, |_, json| json.to_owned());
    create("w20", "there");
    widgets.store_as("v2");

    let restow = restow(&widgets);
    let flags = "--retire v1 --concurrency 1 --settle 0s";
    restow
        .run(&format!("migrate {} {flags}", widgets.name))
        .ok();

    let owners = |name| owners_of(&widgets.owners("v2", name), "/spec/turned").join(" ");
    assert_eq!(owners("w19"), "alice");
    assert_eq!(owners("w20"), "alice bob");
    let is_probe = |it: &&Request| it.is_dry_run() && it.uri.contains("/w19?");
    assert_eq!(restow.requests().iter().filter(is_probe).count(), 1);
}

/// The webhook renames `key` and `pin`, and refuses all but the `valid` values. It also reverses
/// them, so that the views do not show which is which.
fn widgets_with_checked_values(valid: &'static [&str]) -> (Kind, Webhook) {
    let webhook = Webhook::conversion(move |object, to| {
        for (old, new) in [("key", "token"), ("pin", "code")] {
            rename_in_spec(object, to, old, new);
            let field = if to == "v2" { new } else { old };
            if let Some(value) = object["spec"][field].as_str() {
                let reversed = String::from_iter(value.chars().rev());
                if !valid.contains(&value) && !valid.contains(&reversed.as_str()) {
                    return Err("unknown value".into());
                }
                object["spec"][field] = json!(reversed);
            }
        }
        Ok(())
    });
    let old = json!({"key": text(), "pin": text()});
    let definition = Definition::between(old, json!({"token": text(), "code": text()}));
    (definition.converted_by(&webhook).install(), webhook)
}

#[test]
fn the_one_owner_that_is_left_gets_a_value_that_no_probe_can_change() {
    let (widgets, _webhook) = widgets_with_checked_values(&["one"]);
    widgets
        .apply("alice v1", "a", json!({"spec": {"key": "one"}}))
        .ok();
    widgets
        .apply("bob v1", "a", json!({"spec": {"color": "red"}}))
        .ok();
    widgets.store_as("v2");
    // A removal would show the owner.
    widgets.edit_version("v2", require(&["token"]));

    migrate(&widgets, "--retire v1").done();

    assert_eq!(owned(&widgets, "a", "alice"), json!({"f:token": {}}));
    assert_eq!(owned(&widgets, "a", "bob"), json!({"f:color": {}}));
}

fn require(fields: &[&str]) -> impl Fn(&mut Value) {
    move |version| {
        version["schema"]["openAPIV3Schema"]["properties"]["spec"]["required"] = json!(fields)
    }
}

fn with_two_checked_values(names: &[(&str, [&str; 2])]) -> (Kind, Webhook) {
    let (widgets, webhook) = widgets_with_checked_values(&["one", "two", "three", "four"]);
    for (name, [key, pin]) in names {
        widgets
            .apply("alice v1", name, json!({"spec": {"key": key}}))
            .ok();
        widgets
            .apply("bob v1", name, json!({"spec": {"pin": pin}}))
            .ok();
    }
    widgets.store_as("v2");
    widgets.edit_version("v2", require(&["token", "code"]));
    (widgets, webhook)
}

#[test]
fn an_owner_that_is_in_doubt_is_a_blocker_that_says_what_was_tried() {
    let (widgets, _webhook) = with_two_checked_values(&[("a", ["one", "two"])]);

    let blocker = migrate(&widgets, "--retire v1").blocked_by("UnmappedOwnership");

    widgets.assert_held_in("v1", &["a"]);
    assert_mentions(
        blocker,
        &[
            "spec.token",
            "alice",
            "restow tried",
            "--managed-fields prune",
        ],
    );
    migrate(&widgets, "--retire v1 --managed-fields prune").done();
    assert_eq!(widgets.stored("a")["spec"]["token"], "eno");
}

#[test]
fn a_value_of_another_object_gets_an_answer_where_no_other_does() {
    let (widgets, _webhook) =
        with_two_checked_values(&[("a", ["one", "two"]), ("b", ["three", "four"])]);

    migrate(&widgets, "--retire v1").done();

    for name in ["a", "b"] {
        assert_eq!(owned(&widgets, name, "alice"), json!({"f:token": {}}));
        assert_eq!(owned(&widgets, name, "bob"), json!({"f:code": {}}));
    }
}

#[test]
fn equal_flags_that_a_label_swaps_keep_their_owners() {
    let webhook = Webhook::conversion(|object, to| {
        let is_swapped = object["metadata"]["labels"]["direction"] == "In";
        let [first, second] = if is_swapped {
            ["dest", "source"]
        } else {
            ["source", "dest"]
        };
        rename_in_spec(object, to, "local", first);
        rename_in_spec(object, to, "remote", second);
        Ok(())
    });
    let [old, new] =
        [["local", "remote"], ["source", "dest"]].map(|[a, b]| json!({a: boolean(), b: boolean()}));
    let widgets = Definition::between(old, new)
        .converted_by(&webhook)
        .install();
    for number in 0..9 {
        let (name, labels) = (
            format!("w{number}"),
            json!({"direction": only_the_ninth(number)}),
        );
        widgets
            .apply(
                "alice v1",
                &name,
                json!({"metadata": {"labels": labels}, "spec": {"local": true}}),
            )
            .ok();
        widgets
            .apply("bob v1", &name, json!({"spec": {"remote": true}}))
            .ok();
    }
    widgets.store_as("v2");

    migrate(&widgets, "--retire v1 --concurrency 1").done();

    assert_eq!(owned(&widgets, "w8", "alice"), json!({"f:dest": {}}));
}
