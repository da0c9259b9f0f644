//! The validation rules that restow adds to a version. Each is known by how its message begins.

use serde_json::{Value, json};

pub const BY_UPGRADE: &str = "Closed by restow upgrade: ";
/// For fields, and for free-form content.
pub const UNTIL_INSTALLED: &str = "Closed by restow upgrade until the release is installed: ";
pub const BY_REPAIR: &str = "Closed by restow repair: ";
pub const MOVING: &str = "Closed by restow upgrade while it moves values: ";
pub const ON_TRIAL: &str = "On trial by restow upgrade: ";
/// For an unserved version whose stored values restow must read.
pub const READ_ONLY: &str = "Closed by restow while it checks stored values: ";
pub const STATUS_SET_ASIDE: &str = "The status subresource is set aside by restow: ";

/// Tells the version's clients, and lets a later repair recognise it.
pub const LOST_VERSION_WARNING: &str =
    "This version was removed. restow repair has brought it back to migrate the objects in it.";

/// As the `generateName` of a dry run, it gets a rehearsal past [`only_rehearsals`]. No other part
/// of the metadata can both be changed and be seen by a rule.
pub const REHEARSAL_NAME: &str = "restow-rehearsal-";

/// The version that restow adds to a CRD, and stores, while it moves values.
pub const MOVE_VERSION: &str = "restow-move";

const RULES: &str = "x-kubernetes-validations";

pub(crate) fn only_rehearsals() -> String {
    format!("has(self.metadata.generateName) && self.metadata.generateName == '{REHEARSAL_NAME}'")
}

pub(crate) fn add_rule(schema: &mut Value, rule: &str, mark: &str, message: &str) {
    remove_rules(schema, mark);
    let message = format!("{mark}{message}");
    add_item(schema, RULES, json!({"rule": rule, "message": message}));
}

pub(crate) fn remove_rules(schema: &mut Value, mark: &str) {
    remove_items(schema, RULES, |rule| is_marked(rule, mark));
}

pub(crate) fn has_rule(schema: &Value, mark: &str) -> bool {
    let mut rules = schema[RULES].as_array().into_iter().flatten();
    rules.any(|rule| is_marked(rule, mark))
}

/// Takes a clause of `allOf`.
pub fn is_field_closure(clause: &Value) -> bool {
    let last = clause["enum"].as_array().and_then(|all| all.last());
    last.and_then(Value::as_str)
        .is_some_and(|message| message.starts_with(UNTIL_INSTALLED))
}

fn is_marked(rule: &Value, mark: &str) -> bool {
    let message = rule["message"].as_str();
    message.is_some_and(|message| message.starts_with(mark))
}

pub(crate) fn add_item(schema: &mut Value, list: &str, item: Value) {
    match &mut schema[list] {
        Value::Array(items) => items.push(item),
        absent => *absent = json!([item]),
    }
}

/// The list goes with its last item, as it does in the server.
pub(crate) fn remove_items(schema: &mut Value, list: &str, goes: impl Fn(&Value) -> bool) {
    if let Some(keywords) = schema.as_object_mut()
        && let Some(Value::Array(items)) = keywords.get_mut(list)
    {
        items.retain(|item| !goes(item));
        if items.is_empty() {
            keywords.remove(list);
        }
    }
}
