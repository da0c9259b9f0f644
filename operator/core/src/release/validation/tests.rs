use restow_fields::testing::object;
use serde_json::json;

use super::*;

fn judged(old: Value, new: Value, value: Value) -> Judgement {
    let [old, new] = [old, new]
        .map(|field| object(json!({"spec": {"type": "object", "additionalProperties": field}})));
    let rules = NewRules::between(&old, &new);
    rules
        .map(|rules| rules.judge(&json!({"spec": {"hunter2": value}})))
        .unwrap_or_default()
}

fn ruled(rules: &[&str]) -> Value {
    let rules = Value::from_iter(
        rules
            .iter()
            .map(|rule| json!({"rule": rule, "messageExpression": "self"})),
    );
    json!({"type": "string", "x-kubernetes-validations": rules})
}

#[test]
fn a_broken_rule_is_named_without_the_value_or_its_key() {
    let judgement = judged(
        json!({}),
        json!({"type": "string", "maxLength": 2}),
        json!("hunter2"),
    );

    assert_eq!(
        judgement.broken,
        [("spec.*".into(), "maxLength: 2".into())].into()
    );
}

#[test]
fn only_the_rules_that_are_new_count() {
    let (old, new) = (
        ruled(&["false", "unknown(self)"]),
        ruled(&["false", "unknown(self)", "self == 'a'"]),
    );

    let valid = judged(old.clone(), new.clone(), json!("a"));
    assert!(valid.broken.is_empty() && valid.not_evaluated.is_empty());
    assert_eq!(
        judged(old, new, json!("b")).broken,
        [("spec.*".into(), "rule: self == 'a'".into())].into()
    );
}

#[test]
fn a_rule_that_cannot_be_evaluated_is_neither_passed_nor_broken() {
    for new in [
        ruled(&["unknown(self)"]),
        ruled(&["(("]),
        json!({"pattern": "("}),
        json!({"format": "isbn"}),
    ] {
        let judgement = judged(json!({}), new, json!("a"));

        assert_eq!(
            (judgement.broken.len(), judgement.not_evaluated.len()),
            (0, 1)
        );
    }
}
