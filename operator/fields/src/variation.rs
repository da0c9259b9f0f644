//! Ways to change a scalar so that a conversion webhook can still parse it.

use serde_json::{Value, json};

use super::Schema;

/// Named, so that what worked on one object can be tried on the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Variation {
    /// The nth other member of an enum.
    Choice(usize),
    Negate,
    /// Large enough to survive a change of unit.
    Add(i32),
    /// Every scalar in a string that holds JSON.
    InsideJson,
    /// The last character of every run of digits or letters, since a string can be merged from
    /// several fields.
    AllRuns,
    /// Keeps units and separators, as in a duration or a time.
    DigitRuns,
    Run(usize),
    Append,
}

const MAX_CHOICES: usize = 4;
const MAX_RUNS: usize = 6;

impl Variation {
    /// The distinct variations of `value`, most telling first.
    pub fn all(value: &Value, schema: &Schema) -> Vec<(Self, Value)> {
        let choices: Vec<_> = (0..MAX_CHOICES).map(Self::Choice).collect();
        let general = [
            Self::Negate,
            Self::Add(1),
            Self::Add(86_400_000),
            Self::Add(-1),
            Self::InsideJson,
        ]
        .into_iter()
        .chain([Self::AllRuns, Self::DigitRuns])
        .chain((0..MAX_RUNS).map(Self::Run))
        .chain([Self::Append]);
        let mut found: Vec<(Self, Value)> = Vec::new();
        for variation in if schema.choices.len() > 1 {
            choices
        } else {
            general.collect()
        } {
            let changed = variation.apply(value, schema);
            if let Some(changed) =
                changed.filter(|changed| found.iter().all(|(_, seen)| seen != changed))
            {
                found.push((variation, changed));
            }
        }
        found
    }

    pub fn apply(self, value: &Value, schema: &Schema) -> Option<Value> {
        let changed = match (self, value) {
            (Self::Choice(nth), _) => schema
                .choices
                .iter()
                .filter(|choice| *choice != value)
                .nth(nth)?
                .clone(),
            (Self::Negate, Value::Bool(flag)) => json!(!flag),
            (Self::Add(amount), Value::Number(number)) => match number.as_i64() {
                Some(whole) => json!(whole.checked_add(amount.into())?),
                None => json!(number.as_f64()? + f64::from(amount)),
            },
            (Self::InsideJson, Value::String(text)) if text.starts_with(['{', '[']) => {
                json!(vary_all(serde_json::from_str(text).ok()?).to_string())
            }
            (Self::AllRuns, Value::String(text)) => json!(change_runs(text, |_, _| true)),
            (Self::DigitRuns, Value::String(text)) => {
                json!(change_runs(text, |_, last| last.is_ascii_digit()))
            }
            (Self::Run(nth), Value::String(text)) => {
                json!(change_runs(text, |index, _| index == nth))
            }
            (Self::Append, Value::String(text)) => json!(format!("{text}1")),
            _ => return None,
        };
        (changed != *value).then_some(changed)
    }
}

fn vary_all(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, field)| (name, vary_all(field)))
            .collect(),
        Value::Array(items) => items.into_iter().map(vary_all).collect(),
        scalar => [
            Variation::Negate,
            Variation::Add(1),
            Variation::DigitRuns,
            Variation::AllRuns,
        ]
        .into_iter()
        .find_map(|variation| variation.apply(&scalar, Schema::any()))
        .unwrap_or(scalar),
    }
}

fn change_runs(text: &str, chosen: impl Fn(usize, char) -> bool) -> String {
    let class = |c: char| (c.is_ascii_digit(), c.is_ascii_alphabetic());
    let mut chars: Vec<char> = text.chars().collect();
    let runs = chars.chunk_by_mut(|a, b| class(*a) == class(*b));
    let ends = runs
        .filter_map(|run| run.last_mut())
        .filter(|last| last.is_ascii_alphanumeric());
    for (index, last) in ends.enumerate() {
        if chosen(index, *last) {
            // 1 and 2 are valid in every place of a date, and a and b are hex digits too.
            *last = match *last {
                '1' => '2',
                '0'..='9' => '1',
                'a' => 'b',
                'b'..='z' => 'a',
                'A' => 'B',
                _ => 'A',
            };
        }
    }
    chars.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn varied(value: Value) -> Vec<Value> {
        Variation::all(&value, Schema::any())
            .into_iter()
            .map(|(_, changed)| changed)
            .collect()
    }

    #[test]
    fn formats_survive_some_variation() {
        assert!(varied(json!("1h30m")).contains(&json!("2h31m")));
        assert!(varied(json!("2024-10-30T20:59:00Z")).contains(&json!("2021-11-31T21:51:01Z")));
        assert_eq!(varied(json!(r#"{"n":1}"#))[0], json!(r#"{"n":2}"#));
    }

    #[test]
    fn every_scalar_has_a_variation() {
        for value in [
            json!(""),
            json!("日本"),
            json!(i64::MAX),
            json!(0.5),
            json!(false),
        ] {
            let changed = varied(value.clone());
            assert!(!changed.is_empty() && !changed.contains(&value), "{value}");
        }
    }
}
