//! The places in an object where a probe can change or remove something.

use json_patch::jsonptr::PointerBuf;
use serde_json::Value;

use super::{Path, Schema, Step};

/// A place in an object that a probe can change or remove.
#[derive(Clone, Debug)]
pub struct Site<'a> {
    pub kind: SiteKind,
    /// Goes on by index inside an atomic list.
    pub path: Path,
    /// The length of the part of `path` that managedFields can name.
    unit: usize,
    pub pointer: PointerBuf,
    pub value: &'a Value,
    pub schema: &'a Schema,
}

/// What lies at a site, which decides how it can be probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SiteKind {
    /// A set member, an item that has only keys, or an empty list or map: it cannot be changed in
    /// place.
    Bare,
    Item,
    Scalar,
    Container,
}

impl Site<'_> {
    /// The path that the owner of this site holds.
    pub fn unit(&self) -> &[Step] {
        &self.path[..self.unit]
    }

    pub fn is_switch(&self) -> bool {
        self.kind == SiteKind::Scalar && self.schema.is_switch(self.value)
    }
}

/// Every site of an object, parents first. Of metadata, a webhook can change only labels and
/// annotations.
pub fn sites<'a>(content: &'a Value, schema: &'a Schema) -> Vec<Site<'a>> {
    let root = Site {
        kind: SiteKind::Container,
        path: Vec::new(),
        unit: 0,
        pointer: PointerBuf::root(),
        value: content,
        schema,
    };
    let mut found = Vec::new();
    below(&root, &mut found);
    found
}

fn below<'a>(parent: &Site<'a>, found: &mut Vec<Site<'a>>) {
    let divided = parent.unit == parent.path.len() && !parent.schema.owns_whole(parent.value);
    let keys = parent.path.last().map(Step::key_fields).unwrap_or_default();
    let fields = parent
        .value
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| match parent.pointer.as_str() {
            "" => !["apiVersion", "kind"].contains(&name.as_str()),
            "/metadata" => ["labels", "annotations"].contains(&name.as_str()),
            _ => !keys.contains_key(*name),
        });
    let fields = fields.map(|(name, value)| (Step::field(name), name.clone(), value));
    let items = parent
        .value
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .map(|(index, item)| {
            let step = parent.schema.item_step(item).filter(|_| divided);
            (step.unwrap_or(Step::Index(index)), index.to_string(), item)
        });
    for (step, token, value) in fields.chain(items) {
        let named = divided && !matches!(step, Step::Index(_));
        let site = Site {
            kind: kind_of(&step, value),
            unit: parent.unit + usize::from(named),
            pointer: parent.pointer.with_trailing_token(token),
            value,
            schema: parent.schema.child_or_any(&step),
            path: [&parent.path[..], &[step]].concat(),
        };
        if !(site.path[0].is_field("metadata") && site.path.len() < 3) {
            found.push(site.clone());
        }
        if site.kind != SiteKind::Bare {
            below(&site, found);
        }
    }
}

fn kind_of(step: &Step, value: &Value) -> SiteKind {
    let parts = match value {
        Value::Object(fields) => {
            let keys = step.key_fields();
            fields
                .keys()
                .filter(|name| !keys.contains_key(*name))
                .count()
        }
        Value::Array(items) => items.len(),
        Value::Null => 0,
        _ if matches!(step, Step::Member(_)) => 0,
        _ => return SiteKind::Scalar,
    };
    match step {
        _ if parts == 0 => SiteKind::Bare,
        Step::Member(_) => SiteKind::Bare,
        Step::Field(_) => SiteKind::Container,
        Step::Key(_) | Step::Index(_) => SiteKind::Item,
    }
}
