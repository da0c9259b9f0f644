//! The things that real conversion webhooks do.

use serde_json::{Value, json};

use super::{Change, edits::*};
use crate::schema::{boolean, choice, integer, keyed, list, map, object, set, text};

pub fn catalog() -> Vec<Change> {
    [moves(), lists(), values(), annotations()].concat()
}

fn moves() -> Vec<Change> {
    let conditions = keyed("type", json!({"type": text(), "state": text()}));
    vec![
        Change {
            name: "rename",
            old: json!({"colour": text()}),
            new: json!({"color": text()}),
            up: |fields, _| rename(fields, &[("colour", "color")]),
            down: |fields, _| rename(fields, &[("color", "colour")]),
            sample: |n| vec![json!({"colour": format!("red{n}")})],
        },
        Change {
            name: "move under a parent",
            old: json!({"cpu": integer(), "memory": integer()}),
            new: json!({"resources": object(json!({"cpu": integer(), "memory": integer()}))}),
            up: |fields, _| {
                rename(
                    fields,
                    &[("cpu", "resources.cpu"), ("memory", "resources.memory")],
                )
            },
            down: |fields, _| {
                rename(
                    fields,
                    &[("resources.cpu", "cpu"), ("resources.memory", "memory")],
                )
            },
            sample: |n| vec![json!({"cpu": n + 1}), json!({"memory": n + 2})],
        },
        Change {
            name: "scatter a subtree",
            old: json!({"auth": object(json!({"user": text(), "realm": text()}))}),
            new: json!({"user": text(), "security": object(json!({"realm": text()}))}),
            up: |fields, _| {
                rename(
                    fields,
                    &[("auth.user", "user"), ("auth.realm", "security.realm")],
                )
            },
            down: |fields, _| {
                rename(
                    fields,
                    &[("user", "auth.user"), ("security.realm", "auth.realm")],
                )
            },
            sample: |n| {
                vec![
                    json!({"auth": {"user": format!("u{n}")}}),
                    json!({"auth": {"realm": format!("r{n}")}}),
                ]
            },
        },
        Change {
            name: "swap two fields with equal values",
            old: json!({"left": text(), "right": text()}),
            new: json!({"left": text(), "right": text()}),
            up: |fields, _| {
                rename(
                    fields,
                    &[("left", "spare"), ("right", "left"), ("spare", "right")],
                )
            },
            down: |fields, _| {
                rename(
                    fields,
                    &[("left", "spare"), ("right", "left"), ("spare", "right")],
                )
            },
            sample: |n| {
                vec![
                    json!({"left": format!("same{n}")}),
                    json!({"right": format!("same{n}")}),
                ]
            },
        },
        Change {
            name: "reuse a path",
            old: json!({
                "conditions": conditions,
                "next": object(json!({"conditions": conditions})),
            }),
            new: json!({
                "conditions": conditions,
                "former": object(json!({"conditions": conditions})),
            }),
            up: |fields, _| {
                rename(
                    fields,
                    &[
                        ("conditions", "former.conditions"),
                        ("next.conditions", "conditions"),
                    ],
                )
            },
            down: |fields, _| {
                rename(
                    fields,
                    &[
                        ("conditions", "next.conditions"),
                        ("former.conditions", "conditions"),
                    ],
                )
            },
            sample: |n| {
                let ready = json!([{"type": "Ready", "state": format!("s{n}")}]);
                vec![
                    json!({"conditions": ready}),
                    json!({"next": {"conditions": ready}}),
                ]
            },
        },
        Change {
            name: "copy",
            old: json!({"title": text()}),
            new: json!({"title": text(), "heading": text()}),
            up: |fields, _| {
                fields.extend(
                    fields
                        .get("title")
                        .cloned()
                        .map(|title| ("heading".to_owned(), title)),
                );
                Ok(())
            },
            down: |fields, _| {
                fields.remove("heading");
                Ok(())
            },
            sample: |n| vec![json!({"title": format!("t{n}")})],
        },
    ]
}

fn lists() -> Vec<Change> {
    let port = json!({"name": text(), "port": integer()});
    let route = json!({"name": text(), "path": text(), "weight": integer()});
    let refs = list(object(json!({"name": text()})));
    vec![
        Change {
            name: "scalar to list",
            old: json!({"host": text()}),
            new: json!({"hosts": list(text())}),
            up: |fields, _| carry(fields, "host", "hosts", |host| Some(json!([host]))),
            down: |fields, _| {
                carry(fields, "hosts", "host", |hosts| {
                    Some(hosts.get(0).cloned().unwrap_or(json!("")))
                })
            },
            sample: |n| vec![json!({"host": format!("h{n}")})],
        },
        Change {
            name: "strings to keyed list",
            old: json!({"tags": set(text())}),
            new: json!({"marks": keyed("name", json!({"name": text()}))}),
            up: |fields, _| {
                carry(fields, "tags", "marks", |tags| {
                    each(tags, |tag| json!({"name": tag}))
                })
            },
            down: |fields, _| {
                carry(fields, "marks", "tags", |marks| {
                    each(marks, |mark| mark["name"].clone())
                })
            },
            sample: |n| {
                vec![
                    json!({"tags": [format!("a{n}")]}),
                    json!({"tags": [format!("b{n}")]}),
                ]
            },
        },
        Change {
            name: "map to keyed list",
            old: json!({"env": map(text())}),
            new: json!({"vars": keyed("name", json!({"name": text(), "value": text()}))}),
            up: |fields, _| {
                let item = |(name, value): (&String, &Value)| json!({"name": name, "value": value});
                carry(fields, "env", "vars", |env| {
                    Some(env.as_object()?.iter().map(item).collect())
                })
            },
            down: |fields, _| {
                let pair = |var: &Value| {
                    Some((
                        var["name"].as_str()?.to_owned(),
                        json!(var["value"].as_str().unwrap_or("")),
                    ))
                };
                carry(fields, "vars", "env", |vars| {
                    vars.as_array()?.iter().map(pair).collect()
                })
            },
            sample: |n| {
                vec![
                    json!({"env": {format!("A{n}"): "on"}}),
                    json!({"env": {format!("B{n}"): "on"}}),
                ]
            },
        },
        Change {
            name: "atomic list to keyed",
            old: json!({"ports": list(object(port.clone()))}),
            new: json!({"ports": keyed("name", port)}),
            up: |_, _| Ok(()),
            down: |_, _| Ok(()),
            sample: |n| {
                vec![json!({
                    "ports": [{
                        "name": format!("p{n}"),
                        "port": 80,
                    }, {"name": "z", "port": n + 1}],
                })]
            },
        },
        Change {
            name: "another key",
            old: json!({"routes": keyed("name", route.clone())}),
            new: json!({"routes": keyed("path", route)}),
            up: |_, _| Ok(()),
            down: |_, _| Ok(()),
            sample: |n| {
                let route = |name| {
                    json!({
                        "routes": [{"name": name, "path": format!("/{name}{n}"), "weight": n + 1}],
                    })
                };
                vec![route("a"), route("b")]
            },
        },
        Change {
            name: "names to objects, both ways",
            old: json!({"names": list(text()), "refs": refs}),
            new: json!({"refs": refs}),
            up: |fields, _| {
                carry(fields, "names", "refs", |names| {
                    each(names, |name| json!({"name": name}))
                })
            },
            down: |_, _| Ok(()),
            sample: |n| vec![json!({"refs": [{"name": format!("n{n}")}]})],
        },
    ]
}

fn values() -> Vec<Change> {
    vec![
        Change {
            name: "duration to seconds",
            old: json!({"timeout": text()}),
            new: json!({"timeoutSeconds": integer()}),
            up: |fields, _| carry(fields, "timeout", "timeoutSeconds", seconds),
            down: |fields, _| {
                carry(fields, "timeoutSeconds", "timeout", |seconds| {
                    Some(json!(format!("{seconds}s")))
                })
            },
            sample: |n| vec![json!({"timeout": format!("{}s", n + 1)})],
        },
        Change {
            name: "negate",
            old: json!({"enabled": boolean()}),
            new: json!({"disabled": boolean()}),
            up: |fields, _| {
                carry(fields, "enabled", "disabled", |flag| {
                    Some(json!(!flag.as_bool()?))
                })
            },
            down: |fields, _| {
                carry(fields, "disabled", "enabled", |flag| {
                    Some(json!(!flag.as_bool()?))
                })
            },
            sample: |n| vec![json!({"enabled": n % 2 == 0})],
        },
        Change {
            name: "respell and collapse an enum",
            old: json!({"tier": choice(&["gold", "silver", "bronze"])}),
            new: json!({"class": choice(&["High", "Low"])}),
            up: |fields, _| {
                carry(fields, "tier", "class", |v| {
                    respell(v, &[("gold", "High"), ("silver", "Low"), ("bronze", "Low")])
                })
            },
            down: |fields, _| {
                carry(fields, "class", "tier", |v| {
                    respell(v, &[("High", "gold"), ("Low", "silver")])
                })
            },
            sample: |n| vec![json!({"tier": if n % 3 == 0 { "gold" } else { "silver" }})],
        },
        Change {
            name: "split",
            old: json!({"address": text()}),
            new: json!({"machine": text(), "service": text()}),
            up: |fields, _| split(fields, "address", ["machine", "service"]),
            down: |fields, _| join(fields, ["machine", "service"], "address"),
            sample: |n| vec![json!({"address": format!("m{n}:http")})],
        },
        Change {
            name: "merge",
            old: json!({"image": text(), "tag": text()}),
            new: json!({"reference": text()}),
            up: |fields, _| join(fields, ["image", "tag"], "reference"),
            down: |fields, _| split(fields, "reference", ["image", "tag"]),
            sample: |n| {
                vec![
                    json!({"image": format!("app{n}")}),
                    json!({"tag": format!("v{n}")}),
                ]
            },
        },
        Change {
            name: "keep a field only with its sibling",
            old: json!({"secure": boolean(), "cert": text()}),
            new: json!({"tls": object(json!({"on": boolean(), "cert": text()}))}),
            up: |fields, _| {
                if fields.get("secure") != Some(&json!(true)) {
                    fields.remove("cert");
                }
                rename(fields, &[("secure", "tls.on"), ("cert", "tls.cert")])
            },
            down: |fields, _| rename(fields, &[("tls.on", "secure"), ("tls.cert", "cert")]),
            sample: |n| vec![json!({"secure": true, "cert": format!("c{n}")})],
        },
        Change {
            name: "drop zero",
            old: json!({"retries": integer()}),
            new: json!({"attempts": integer()}),
            up: |fields, _| {
                fields.retain(|name, value| name != "retries" || value != 0);
                rename(fields, &[("retries", "attempts")])
            },
            down: |fields, _| rename(fields, &[("attempts", "retries")]),
            sample: |n| vec![json!({"retries": n + 1})],
        },
        Change {
            name: "drop a field and invent one",
            old: json!({"legacy": text()}),
            new: json!({"origin": text()}),
            up: |fields, _| {
                fields.remove("legacy");
                put(fields, "origin", json!("converted"));
                Ok(())
            },
            down: |fields, _| {
                fields.remove("origin");
                Ok(())
            },
            sample: |_| Vec::new(),
        },
    ]
}

fn annotations() -> Vec<Change> {
    vec![
        Change {
            name: "field to annotation",
            old: json!({"note": text()}),
            new: json!({}),
            up: |fields, annotations| {
                annotations
                    .extend(take(fields, "note").map(|note| ("example.com/note".to_owned(), note)));
                Ok(())
            },
            down: |fields, annotations| {
                fields.extend(
                    annotations
                        .remove("example.com/note")
                        .map(|note| ("note".to_owned(), note)),
                );
                Ok(())
            },
            sample: |n| vec![json!({"note": format!("n{n}")})],
        },
        Change {
            name: "annotation to field, and a stash in the old version",
            old: json!({}),
            new: json!({"zone": text(), "extra": text()}),
            up: |fields, annotations| {
                fields.extend(
                    annotations
                        .remove("example.com/zone")
                        .map(|zone| ("zone".to_owned(), zone)),
                );
                unstash(fields, annotations, "extra")
            },
            down: |fields, annotations| {
                annotations
                    .extend(take(fields, "zone").map(|zone| ("example.com/zone".to_owned(), zone)));
                stash(fields, annotations, "extra")
            },
            sample: |_| Vec::new(),
        },
    ]
}
