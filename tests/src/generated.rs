//! Generates two schemas for the same objects, which differ in what they prune.

use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::schema::{anything, integer, list, map, object, text, with};

/// The fields that objects can have, and their types. No schema disagrees with it about a type.
pub struct Layout {
    spec: Vec<(String, Node)>,
    random: StdRng,
}

enum Node {
    Text,
    Integer,
    List(Box<Node>),
    Map(Box<Node>),
    Object(Vec<(String, Node)>),
    /// An object with an `apiVersion`, a `kind` and metadata, which a schema can make an embedded
    /// resource.
    Resource(Vec<(String, Node)>),
}

/// How likely a schema is to leave a node free-form, and to leave a field out.
#[derive(Clone, Copy)]
struct Habits {
    free_form: f64,
    omits: f64,
}

impl Layout {
    pub fn generate(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let spec = (0..5)
            .map(|number| (format!("field{number}"), node(&mut random, 3)))
            .collect();
        Self { spec, random }
    }

    /// The properties of a spec that keeps most of what an object can have.
    pub fn old_schema(&mut self) -> Value {
        properties(
            &self.spec,
            Habits {
                free_form: 0.4,
                omits: 0.05,
            },
            &mut self.random,
        )
    }

    pub fn new_schema(&mut self) -> Value {
        properties(
            &self.spec,
            Habits {
                free_form: 0.15,
                omits: 0.15,
            },
            &mut self.random,
        )
    }

    /// A spec with some of the fields.
    pub fn object(&mut self) -> Value {
        field_values(&self.spec, 0.3, &mut self.random)
    }
}

fn node(random: &mut StdRng, depth: usize) -> Node {
    let fields = |random: &mut StdRng| {
        let count = random.random_range(1..4);
        (0..count)
            .map(|number| (format!("part{number}"), node(random, depth - 1)))
            .collect()
    };
    match random.random_range(0..if depth == 0 { 2 } else { 9 }) {
        0 => Node::Text,
        1 => Node::Integer,
        2 | 3 => Node::List(Box::new(node(random, depth - 1))),
        4 => Node::Map(Box::new(node(random, depth - 1))),
        5 => Node::Resource(fields(random)),
        _ => Node::Object(fields(random)),
    }
}

fn properties(fields: &[(String, Node)], habits: Habits, random: &mut StdRng) -> Value {
    let declare = |(name, node): &(String, Node)| {
        (!random.random_bool(habits.omits)).then(|| (name.clone(), schema(node, habits, random)))
    };
    fields.iter().filter_map(declare).collect()
}

fn schema(node: &Node, habits: Habits, random: &mut StdRng) -> Value {
    let preserve = json!({"x-kubernetes-preserve-unknown-fields": true});
    let is_object = matches!(node, Node::Map(_) | Node::Object(_) | Node::Resource(_));
    if random.random_bool(habits.free_form) {
        return if is_object && random.random() {
            anything()
        } else {
            preserve
        };
    }
    let typed = match node {
        Node::Text => return text(),
        Node::Integer => return integer(),
        Node::List(item) => list(schema(item, habits, random)),
        Node::Map(_) | Node::Object(_) if random.random_bool(0.2) => map(json!(true)),
        Node::Map(value) => map(schema(value, habits, random)),
        Node::Object(fields) => object(properties(fields, habits, random)),
        Node::Resource(fields) if random.random_bool(0.7) => {
            let declared = with(properties(fields, habits, random), json!({"kind": text()}));
            with(
                object(declared),
                json!({"x-kubernetes-embedded-resource": true}),
            )
        }
        Node::Resource(fields) => {
            let head = json!({"apiVersion": text(), "kind": text(), "metadata": anything()});
            object(with(properties(fields, habits, random), head))
        }
    };
    if random.random_bool(0.2) {
        with(typed, preserve)
    } else {
        typed
    }
}

fn field_values(fields: &[(String, Node)], chance: f64, random: &mut StdRng) -> Value {
    let set = |(name, node): &(String, Node)| {
        random
            .random_bool(chance)
            .then(|| (name.clone(), value(node, random)))
    };
    fields.iter().filter_map(set).collect()
}

fn value(node: &Node, random: &mut StdRng) -> Value {
    let count = random.random_range(0..3);
    match node {
        Node::Text => json!("x".repeat(count)),
        Node::Integer => json!(count),
        Node::List(item) => (0..count).map(|_| value(item, random)).collect(),
        Node::Map(item) => (0..count)
            .map(|number| (format!("key{number}"), value(item, random)))
            .collect(),
        Node::Object(fields) => field_values(fields, 0.7, random),
        Node::Resource(fields) => {
            let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "1"});
            let metadata = match random.random_range(0..4) {
                0 => json!({"name": "a", "team": "x"}),
                1 => json!({"ownerReferences": [with(owner, json!({"note": "x"}))]}),
                _ => {
                    json!({
                        "labels": {"a": "b"},
                        "finalizers": ["a.example/b"],
                        "ownerReferences": [owner],
                    })
                }
            };
            let head = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata});
            with(field_values(fields, 0.7, random), head)
        }
    }
}
