//! Guesses a Conversion from two schemas. It is only ever printed.

use std::collections::{BTreeMap, BTreeSet};

use restow_fields::Schema;
use serde_json::json;

use crate::model::Version;

/// Two places that are less alike than this are not taken for one.
const MIN_LIKENESS: f64 = 0.5;

type Places<'s> = BTreeMap<String, &'s Schema>;

/// The lines of a Conversion for the values at these paths.
pub fn draft(crd: &str, (from, to): (&Version, &Version), paths: &BTreeSet<String>) -> Vec<String> {
    let (old, new) = (from.schema.places(), to.schema.places());
    let mut guess = Guess {
        old: &old,
        new: &new,
        taken: BTreeSet::new(),
        moves: Vec::new(),
    };
    paths.iter().for_each(|path| guess.add(path, ""));
    let head = [
        format!("apiVersion: {}", restow_crds::Conversion::API_VERSION),
        format!("kind: {}", restow_crds::Conversion::KIND),
        format!("metadata: {{name: {crd}}}"),
        "spec:".to_owned(),
        format!("  from: {}", from.name),
        format!("  to: {}", to.name),
        "  moves:".to_owned(),
    ];
    head.into_iter()
        .chain(guess.moves.iter().map(|line| format!("    {line}")))
        .collect()
}

struct Guess<'a> {
    old: &'a Places<'a>,
    new: &'a Places<'a>,
    taken: BTreeSet<&'a str>,
    moves: Vec<String>,
}

impl<'a> Guess<'a> {
    /// Looks for a destination whose path begins with `within`.
    fn add(&mut self, path: &str, within: &str) {
        let Some(source) = self.old.get(path) else {
            return;
        };
        let Some((to, target)) = self.likeliest(path, source, within) else {
            let count = self.moves.len();
            // Its fields may have gone their own ways.
            for name in source.declared() {
                self.add(&format!("{path}.{name}"), within);
            }
            if self.moves[count..].iter().all(|line| line.starts_with('#')) {
                self.moves.truncate(count);
                self.moves
                    .push(format!("# - {{from: {}, drop: true}}", quoted(path)));
            }
            return;
        };
        self.taken.insert(to);
        let wraps = target.is_list() && !source.is_list();
        let value = match () {
            () if wraps => r#", value: "[self]""#,
            () if source.type_name() != target.type_name() => r#", value: "string(self)""#,
            () => "",
        };
        let if_set = if to != path && self.old.contains_key(to) {
            ", ifSet: append"
        } else {
            ""
        };
        self.moves.push(format!(
            "- {{from: {}, to: {}{value}{if_set}}}",
            quoted(path),
            quoted(to)
        ));
        let inside = |path: &str, schema: &Schema| match schema.is_list() {
            true => format!("{path}[]."),
            false => format!("{path}."),
        };
        // A field that keeps its name has its place.
        let kept = item_of(source).declared().into_iter();
        let kept = kept.filter_map(|name| {
            self.new
                .get_key_value(&format!("{}{name}", inside(to, target)))
        });
        self.taken.extend(kept.map(|(path, _)| path.as_str()));
        for name in item_of(source).declared() {
            if item_of(target).field(name).is_none() {
                self.add(
                    &format!("{}{name}", inside(path, source)),
                    &inside(to, target),
                );
            }
        }
    }

    fn likeliest(
        &self,
        path: &str,
        source: &Schema,
        within: &str,
    ) -> Option<(&'a str, &'a Schema)> {
        let likeness = |(to, target): (&'a String, &&'a Schema)| {
            let is_free = to == path || !self.old.contains_key(to) || target.is_list();
            let is_in_scope = to.starts_with(within)
                && to.split('.').next() == path.split('.').next()
                && (!within.is_empty() || to.matches("[]").count() == path.matches("[]").count());
            let types = [item_of(source), item_of(target)].map(Schema::type_name);
            let can_hold = (types[0] == types[1] || (to == path && types[1] == "string"))
                && (target.is_list() || !source.is_list());
            (is_free
                && is_in_scope
                && can_hold
                && !to.ends_with(']')
                && !self.taken.contains(&**to))
            .then(|| {
                (
                    likeness((path, source), (to, target)),
                    (to.as_str(), *target),
                )
            })
        };
        let likely = self
            .new
            .iter()
            .filter_map(likeness)
            .filter(|it| it.0 >= MIN_LIKENESS);
        likely
            .max_by(|left, right| left.0.total_cmp(&right.0))
            .map(|(_, found)| found)
    }
}

fn item_of(schema: &Schema) -> &Schema {
    schema
        .items()
        .filter(|_| schema.is_list())
        .unwrap_or(schema)
}

/// By the names, or by the names of the fields inside. The nearer of two equals wins.
fn likeness((from, source): (&str, &Schema), (to, target): (&str, &Schema)) -> f64 {
    let name = |path: &str| path.rsplit('.').next().unwrap_or_default().to_lowercase();
    let alike = |old: &str, new: &str| {
        strsim::sorensen_dice(old, new).max(strsim::normalized_levenshtein(old, new))
    };
    let [old, new] = [source, target].map(|schema| item_of(schema).declared());
    let best = |field: &&str| new.iter().map(|it| alike(field, it)).fold(0.0, f64::max);
    let by_fields = old.iter().map(best).sum::<f64>() / old.len().max(new.len()).max(1) as f64;
    alike(&name(from), &name(to)).max(by_fields) + strsim::normalized_levenshtein(from, to) / 20.0
}

fn quoted(path: &str) -> String {
    match path.chars().all(|c| c.is_ascii_alphanumeric() || c == '.') {
        true => path.to_owned(),
        false => json!(path).to_string(),
    }
}
