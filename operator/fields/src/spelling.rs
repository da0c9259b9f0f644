//! Tells another spelling of a value from another value.

use std::time::Duration;

use serde_json::Value;

use super::{Schema, schema::Shape};

/// Go's types print durations, times and quantities in one canonical way, whatever was written.
pub fn same_meaning(old: &Value, new: &Value, schema: &Schema) -> bool {
    fn equal<T: PartialEq>(old: &str, new: &str, parse: impl Fn(&str) -> Option<T>) -> bool {
        parse(old).is_some_and(|old| Some(old) == parse(new))
    }

    let (old, new) = (text(old), text(new));
    let is_enum = !schema.choices.is_empty();
    let has_unit = [&old, &new]
        .iter()
        .any(|text| text.ends_with(char::is_alphabetic));
    old == new
        || (is_enum && old.eq_ignore_ascii_case(&new))
        || equal(&old, &new, duration)
        || equal(&old, &new, |text| text.parse::<jiff::Timestamp>().ok())
        || (has_unit && equal(&old, &new, billionths))
}

/// Whether `new` is `old` in another spelling. In free-form content, a text that has become a
/// number or a flag is another value.
pub fn is_respelled(old: &Value, new: &Value, schema: &Schema) -> bool {
    let is_retyped = old.is_string() && !new.is_string() && schema.shape == Shape::Any;
    !is_retyped && same_meaning(old, new, schema)
}

/// Whether all of `value` can be read from `holder`: in another spelling, as a number of seconds or
/// milliseconds, or as whole words of a longer text.
pub fn encodes(holder: &Value, value: &Value) -> bool {
    let is_count_of = |number: &Value, text: &Value| {
        let span = text.as_str().and_then(duration).map(Duration::from);
        let both = span.zip(number.as_f64());
        both.is_some_and(|(span, number)| {
            number == span.as_secs_f64() || number == span.as_secs_f64() * 1000.0
        })
    };
    same_meaning(holder, value, Schema::any())
        || is_count_of(holder, value)
        || is_count_of(value, holder)
        || holder.as_str().is_some_and(|whole| has_words(whole, value))
}

/// A number can have a unit after it.
fn has_words(whole: &str, value: &Value) -> bool {
    let words = &text(value);
    let goes_on = |c: char| c.is_numeric() || (c.is_alphabetic() && !value.is_number());
    let is_bounded = |(start, _): (usize, &str)| {
        !whole[..start].ends_with(char::is_alphanumeric)
            && !whole[start + words.len()..].starts_with(goes_on)
    };
    !words.is_empty() && whole.match_indices(words).any(is_bounded)
}

fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// kube reads an empty text, or a bare sign, as zero, and rounds a span that Go refuses.
fn duration(text: &str) -> Option<kube::core::Duration> {
    let parsed: kube::core::Duration = text.parse().ok()?;
    let fits_go = i64::try_from(Duration::from(parsed).as_nanos()).is_ok();
    (fits_go && text.contains(char::is_numeric)).then_some(parsed)
}

/// A Kubernetes quantity, in billionths. With floats, `1.1` would not be `1100m`.
fn billionths(text: &str) -> Option<i128> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let exponent = unit
        .strip_prefix(['e', 'E'])
        .and_then(|rest| rest.parse::<i32>().ok());
    let exponential = exponent
        .and_then(|exponent| 10_i128.checked_pow(exponent.checked_add(9)?.try_into().ok()?));
    let power = |units: &[&str]| Some(units.iter().position(|known| *known == unit)? as u32);
    let decimal = power(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]);
    let binary = power(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]);
    let scale = (decimal.map(|power| 1000_i128.pow(power)))
        .or(binary.map(|power| 1_000_000_000 * 1024_i128.pow(power)))
        .or(exponential)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let scaled = format!("{whole}{fraction}")
        .parse::<i128>()
        .ok()?
        .checked_mul(scale)?;
    let divisor = 10_i128.checked_pow(fraction.len().try_into().ok()?)?;
    (scaled % divisor == 0).then_some(scaled / divisor)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    fn same(old: &str, new: &str) -> bool {
        same_meaning(&json!(old), &json!(new), Schema::any())
    }

    #[test]
    fn a_canonical_spelling_is_no_loss() {
        assert!(same("90s", "1m30s") && same("1.5h", "1h30m0s"));
        assert!(same("0.5", "500m") && same("1024Mi", "1Gi"));
        assert!(same("1.1", "1100m") && same("0.007k", "7") && same("1.5Gi", "1536Mi"));
        assert!(same("4.1G", "4100M") && same("8.2Mi", "8396.8Ki") && same("1e3", "1k"));
        assert!(!same("9007199254740993m", "9007199254740992m"));
        assert!(same("2025-01-01T01:00:00+01:00", "2025-01-01T00:00:00Z"));
        assert!(!same("1500ms", "1s") && !same("Fast", "Quick"));
        assert!(!same("1.10", "1.1") && !same("Ab", "ab") && !same("", "0s"));
    }

    #[test]
    fn a_value_is_encoded_by_its_seconds_and_by_a_text_that_has_it_whole() {
        assert!(encodes(&json!(90), &json!("1m30s")) && encodes(&json!("2s"), &json!(2000)));
        assert!(encodes(&json!("app:v1"), &json!("v1")) && encodes(&json!("port=80"), &json!(80)));
        assert!(!encodes(&json!("9fa0"), &json!("a")) && !encodes(&json!("x"), &json!("")));
        assert!(encodes(&json!("10Gi"), &json!(10)) && !encodes(&json!("100"), &json!(10)));
        assert!(!encodes(&json!("host"), &json!("http://host")));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_text_that_looks_like_a_duration_is_the_same_as_a_word(
            text in "[-+]?([0-9.]{1,30}(ns|µs|s|m|h|é)?){1,3}"
        ) {
            prop_assert!(!same(&text, "word"));
        }
    }
}
