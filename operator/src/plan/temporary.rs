//! Keeps owners safe between restow's two patches.
//!
//! When the server fills in a default inside an atomic list, it takes the whole list from its owners and gives
//! it to the writer. restow hands it back with a second patch. In case it is killed first, the first patch also
//! stores who lent what, in an entry of restow's own under a path that no object has.

use super::{
    Entry, OWN_MANAGER,
    entry::{owned_by, unite},
};
use crate::fields::{FieldSet, Schema, Step, locate, misses_defaults};

/// Below it comes one field for each lender, named by its entry as JSON, and below that the lent paths.
fn record_path() -> [Step; 2] {
    [Step::field("metadata"), Step::field("restow.dev/loans")]
}

/// The record for a write of `content` through a version with this schema, if that would take anything.
pub fn record(
    entries: &[Entry],
    content: &serde_json::Value,
    schema: &Schema,
    api_version: String,
) -> Option<Entry> {
    let mut loans = FieldSet::default();
    for entry in entries {
        let at_risk = |path: &Vec<Step>| {
            let below = schema.at(path);
            below.is_atomic()
                && locate(content, schema, path).is_some_and(|value| misses_defaults(value, below))
        };
        let lent: FieldSet = entry.fields.leaves().into_iter().filter(at_risk).collect();
        let lender =
            Step::Field(serde_json::json!(entry.with_fields(FieldSet::default())).to_string());
        loans.graft(&[&record_path()[..], &[lender]].concat(), &lent);
    }
    (!loans.is_empty()).then(|| Entry::applied(OWN_MANAGER, api_version, loans))
}

/// The entries without restow's own, with every loan that restow still holds given back.
pub fn permanent_entries(entries: &[Entry]) -> Vec<Entry> {
    let held = owned_by(entries.iter().filter(|entry| entry.is_own()));
    let loans = held
        .at(&record_path())
        .into_iter()
        .flat_map(FieldSet::children);
    let returned = loans.filter_map(|(lender, lent)| {
        let Step::Field(json) = lender else {
            return None;
        };
        Some(
            serde_json::from_str::<Entry>(json)
                .ok()?
                .with_fields(lent.intersection(&held)),
        )
    });
    unite(
        entries
            .iter()
            .filter(|entry| !entry.is_own())
            .cloned()
            .chain(returned),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{entry, list, object, spec};

    #[test]
    fn a_loan_returns_unless_someone_else_took_the_path() {
        let rules = list(object(json!({"weight": {"type": "integer", "default": 1}})));
        let lender = entry("alice Apply v2", &["spec.rules"]);
        let (content, schema) = (
            json!({"spec": {"rules": [{}]}}),
            spec(json!({"rules": rules})),
        );
        let record = record(
            std::slice::from_ref(&lender),
            &content,
            &schema,
            "g/v2".into(),
        )
        .unwrap();

        assert_eq!(
            permanent_entries(&[record.clone(), entry("restow Update v2", &["spec.rules"])]),
            [lender]
        );
        let taker = entry("bob Update v2", &["spec.rules"]);
        assert_eq!(permanent_entries(&[record, taker.clone()]), [taker]);
    }
}
