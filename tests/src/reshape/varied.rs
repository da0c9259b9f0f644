//! A kind whose objects seldom have the same paths, behind a webhook that only renames and moves.

use std::sync::Arc;

use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use super::rename_in_spec;
use crate::{
    ControlPlane, Definition, Kind, Webhook,
    schema::{boolean, integer, keyed, object, text, with},
};

const CONSTANT_FIELDS: usize = 28;
const OPTIONAL_FIELDS: usize = 10;

/// The webhook must live as long as the kind.
pub fn install(plane: &Arc<ControlPlane>) -> (Kind, Webhook) {
    let webhook = Webhook::conversion(|object, to| {
        rename_in_spec(object, to, "colour", "color");
        rename_in_spec(object, to, "cpu", "resources.cpu");
        rename_in_spec(object, to, "backends", "targets");
        let (list, old, new) = match to {
            "v2" => ("/spec/targets", "address", "host"),
            _ => ("/spec/backends", "host", "address"),
        };
        let items = object.pointer_mut(list).and_then(Value::as_array_mut);
        for item in items.into_iter().flatten().filter_map(Value::as_object_mut) {
            let value = item.remove(old);
            item.extend(value.map(|value| (new.to_owned(), value)));
        }
        Ok(())
    });
    let constant = (0..CONSTANT_FIELDS).map(|n| (format!("constant{n}"), text()));
    let optional = (0..OPTIONAL_FIELDS).map(|n| {
        (
            format!("optional{n}"),
            if n % 2 == 0 { text() } else { boolean() },
        )
    });
    let common = Value::from_iter(constant.chain(optional));
    let items = |field: &str| {
        keyed(
            "name",
            json!({"name": text(), field: text(), "weight": integer()}),
        )
    };
    let old = json!({"colour": text(), "cpu": integer(), "backends": items("address")});
    let new = json!({
        "color": text(),
        "resources": object(json!({"cpu": integer()})),
        "targets": items("host"),
    });
    let definition = Definition::empty()
        .version("v1", with(common.clone(), old))
        .version("v2", with(common, new));
    (definition.converted_by(&webhook).install_on(plane), webhook)
}

fn write(widgets: &Kind, name: &str, [of_alice, of_bob]: [Value; 2]) {
    widgets
        .apply("alice v1", name, json!({"spec": of_alice}))
        .ok();
    widgets.apply("bob v1", name, json!({"spec": of_bob})).ok();
    widgets
        .apply(
            "controller v1 status",
            name,
            json!({"status": {"phase": "Ready"}}),
        )
        .ok();
}

/// Objects `w0` and up. alice and bob each set some of the optional fields.
pub fn fill_with_optional_fields(widgets: &Kind, count: usize) {
    let mut random = StdRng::seed_from_u64(1);
    for number in 0..count {
        let mut specs = [
            json!({"colour": format!("red{number}")}),
            json!({"cpu": number + 1}),
        ];
        for n in 0..CONSTANT_FIELDS {
            specs[0][format!("constant{n}")] = json!("x");
        }
        for n in 0..OPTIONAL_FIELDS {
            let value = if n % 2 == 0 {
                json!("x")
            } else {
                json!(random.random_bool(0.5))
            };
            if random.random_bool(0.5) {
                specs[n * 2 / OPTIONAL_FIELDS][format!("optional{n}")] = value;
            }
        }
        write(widgets, &format!("w{number}"), specs);
    }
}

/// Objects `w0` and up, whose items all have keys of their own. bob owns the last item.
pub fn fill_with_lists(widgets: &Kind, count: usize, items: usize) {
    let item = |n| json!({"name": format!("b@-{n:02}"), "address": format!("h@-{n}"), "weight": 1});
    let specs = [0..items - 1, items - 1..items]
        .map(|own| json!({"backends": Value::from_iter(own.map(item))}));
    write(widgets, "w0", specs);
    let copies = (1..count).map(|number| format!("w{number}"));
    widgets.copy("w0", copies, |n, json| json.replace('@', &n.to_string()));
}
