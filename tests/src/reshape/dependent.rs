//! Changes in which one value decides what becomes of another.

use serde_json::{Value, json};

use super::{Change, Fields, edits::*};
use crate::schema::{boolean, choice, object, text};

/// Each member of `provider`, with the group and kind that stand for it.
const REFS: [[&str; 3]; 2] = [["queue", "batch", "Queue"], ["pod", "core", "Pod"]];

pub fn dependent_changes() -> Vec<Change> {
    let direction = choice(&["Out", "In"]);
    vec![
        Change {
            name: "an enum to a pair of enums",
            old: json!({"provider": choice(&REFS.map(|row| row[0]))}),
            new: json!({"ref": object(json!({
                "group": choice(&REFS.map(|row| row[1])),
                "kind": choice(&REFS.map(|row| row[2])),
            }))}),
            up: |fields, _| {
                carry(fields, "provider", "ref", |provider| {
                    let [_, group, kind] = REFS.iter().find(|row| provider == row[0])?;
                    Some(json!({"group": group, "kind": kind}))
                })
            },
            down: |fields, _| {
                carry(fields, "ref", "provider", |pair| {
                    let is_pair =
                        |row: &&[&str; 3]| pair["group"] == row[1] && pair["kind"] == row[2];
                    Some(json!(REFS.iter().find(is_pair)?[0]))
                })
            },
            sample: |n| vec![json!({"provider": REFS[n as usize % 2][0]})],
        },
        Change {
            name: "flags that an enum swaps",
            old: json!({"direction": direction, "local": boolean(), "remote": boolean()}),
            new: json!({"direction": direction, "source": boolean(), "dest": boolean()}),
            up: |fields, _| rename(fields, &ends(fields)),
            down: |fields, _| rename(fields, &ends(fields).map(|(old, new)| (new, old))),
            sample: |n| {
                let direction = if n % 2 == 0 { "Out" } else { "In" };
                vec![
                    json!({"direction": direction, "local": true}),
                    json!({"remote": n % 3 > 0}),
                ]
            },
        },
        Change {
            name: "a path that depends on whether a sibling is set",
            old: json!({"vault": text(), "secret": text()}),
            new: json!({"vault": text(), "vaultKey": text(), "secretName": text()}),
            up: |fields, _| rename(fields, &[("secret", secret_field(fields))]),
            down: |fields, _| rename(fields, &[("vaultKey", "secret"), ("secretName", "secret")]),
            sample: |n| {
                let mut piece = json!({"secret": format!("s{n}")});
                if n % 2 == 0 {
                    piece["vault"] = json!("main");
                }
                vec![piece]
            },
        },
    ]
}

fn ends(fields: &Fields) -> [(&'static str, &'static str); 2] {
    match fields.get("direction").and_then(Value::as_str) {
        Some("In") => [("local", "dest"), ("remote", "source")],
        _ => [("local", "source"), ("remote", "dest")],
    }
}

fn secret_field(fields: &Fields) -> &'static str {
    if fields.contains_key("vault") {
        "vaultKey"
    } else {
        "secretName"
    }
}
