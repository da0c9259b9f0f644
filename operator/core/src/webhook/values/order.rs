//! Lists without keys that the new version holds in another order.

use std::collections::BTreeSet;

use restow_fields::{Leaf, Step, locate};
use serde_json::Value;

use super::{Conversion, Paths};

/// Looks at the lists around the `missing` values. A rehearsal would not show a webhook that
/// restores the order on the way back.
pub fn reordered(conversion: &Conversion, missing: &[&Leaf]) -> Paths {
    let schema = &conversion.from.schema;
    let mut old_lists = BTreeSet::new();
    for leaf in missing {
        let item_steps = leaf.path.iter().enumerate();
        let around = item_steps.filter(|(_, step)| step.is_item());
        old_lists.extend(around.map(|(depth, _)| &leaf.path[..depth]));
    }
    let mut new_lists = Vec::new();
    if let Some(converted) = conversion.converted {
        collect_lists(converted, &mut new_lists);
    }
    let is_reordered = |path: &&[Step]| {
        let Some(Value::Array(items)) = locate(conversion.content, schema, path) else {
            return false;
        };
        let is_permutation =
            |list: &&[Value]| list.len() == items.len() && sorted(list) == sorted(items);
        !schema.at(path).is_granular()
            && !new_lists.contains(&&items[..])
            && new_lists.iter().any(is_permutation)
    };
    let found = old_lists.into_iter().filter(is_reordered);
    found.map(|path| conversion.path_of(path)).collect()
}

fn collect_lists<'v>(value: &'v Value, found: &mut Vec<&'v [Value]>) {
    match value {
        Value::Object(fields) => fields
            .values()
            .for_each(|field| collect_lists(field, found)),
        Value::Array(items) => {
            found.push(items);
            items.iter().for_each(|item| collect_lists(item, found));
        }
        _ => {}
    }
}

fn sorted(items: &[Value]) -> Vec<String> {
    let mut texts = Vec::from_iter(items.iter().map(Value::to_string));
    texts.sort();
    texts
}
