//! Which CRDs the user means: by name or glob, and by label.

use std::{collections::BTreeSet, fmt};

use globset::{Glob, GlobMatcher};
use kube::core::{Expression, Selector, SelectorExt};

use crate::model::CrdHead;

/// What kubectl takes and prints before the slash in `crd/widgets.example.com`.
const CRD_NAMES: [&str; 4] = [
    "crd",
    "crds",
    "customresourcedefinition",
    "customresourcedefinitions",
];
const CRD_GROUP: &str = ".apiextensions.k8s.io";

/// With neither names nor a selector, it matches every CRD.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub names: Vec<NamePattern>,
    pub selector: Selector,
}

impl Selection {
    pub fn matches(&self, crd: &CrdHead) -> bool {
        let mut included = self.included().peekable();
        (included.peek().is_none() || included.any(|name| name.matches(crd)))
            && !self.excluded().any(|name| name.matches(crd))
            && self.selector.matches(crd.labels())
    }

    pub fn included(&self) -> impl Iterator<Item = &NamePattern> {
        self.names.iter().filter(|name| !name.is_exclusion)
    }

    /// An exclusion wins wherever it stands in the list.
    pub fn excluded(&self) -> impl Iterator<Item = &NamePattern> {
        self.names.iter().filter(|name| name.is_exclusion)
    }

    /// The names that match none of these CRDs.
    pub fn unmatched(&self, crds: &[&CrdHead]) -> Vec<&NamePattern> {
        let is_unmatched = |name: &&NamePattern| !crds.iter().any(|crd| name.matches(crd));
        self.names.iter().filter(is_unmatched).collect()
    }

    /// Exclusions alone are refused, since nobody should select every CRD by accident.
    pub fn validate(&self) -> Result<(), String> {
        match (self.included().next(), self.excluded().next()) {
            (None, Some(first)) if self.selector.selects_all() => Err(format!(
                "\"{first}\" only leaves CRDs out. Add a name or glob that selects some, \
                 such as \"*\""
            )),
            _ => Ok(()),
        }
    }
}

/// A name or a glob. With `!` before it, it leaves CRDs out.
#[derive(Clone, Debug)]
pub struct NamePattern {
    glob: GlobMatcher,
    is_exclusion: bool,
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = if self.is_exclusion { "!" } else { "" };
        write!(f, "{mark}{}", self.text())
    }
}

impl NamePattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let excluded = text.strip_prefix('!').map(str::trim_start);
        let (is_exclusion, text) = (excluded.is_some(), excluded.unwrap_or(&text));
        let text = match text.split_once('/') {
            Some((kind, name)) if CRD_NAMES.contains(&kind.trim_end_matches(CRD_GROUP)) => name,
            _ => text,
        };
        if text.is_empty() {
            return Err("a CRD name cannot be empty".to_owned());
        }
        let glob = Glob::new(text).map_err(|error| error.to_string())?;
        let pattern = Self {
            glob: glob.compile_matcher(),
            is_exclusion,
        };
        // It would leave out nothing, and the CRD that was meant would be migrated.
        if is_exclusion && !pattern.can_match() {
            return Err(format!("\"{pattern}\" can match no CRD's name"));
        }
        Ok(pattern)
    }

    /// For the operator, where a short name could come to mean another CRD.
    pub fn parse_full(text: &str) -> Result<Self, String> {
        let pattern = Self::parse(text)?;
        if pattern.is_glob() || pattern.text().contains('.') {
            return Ok(pattern);
        }
        Err(format!(
            "{text:?} is neither a full CRD name, such as widgets.example.com, nor a glob"
        ))
    }

    /// Without the `!`.
    pub fn text(&self) -> &str {
        self.glob.glob().glob()
    }

    /// False if it asks for a character that no CRD's name has, as a regular expression, a list or
    /// an `apiVersion` does.
    pub fn can_match(&self) -> bool {
        let mut depth = 0;
        let is_possible = |c: char| {
            depth += i32::from("[{".contains(c)) - i32::from("]}".contains(c));
            depth > 0 || c.is_ascii_alphanumeric() || "-.*?]}\\".contains(c)
        };
        let text = self.text();
        text.chars().all(is_possible)
            && !text.starts_with(['.', '-'])
            && !text.ends_with(['.', '-'])
    }

    pub fn is_glob(&self) -> bool {
        self.text().contains(['*', '?', '[', '{'])
    }

    pub fn matches(&self, crd: &CrdHead) -> bool {
        self.glob.is_match(crd.name())
    }

    /// Also takes what kubectl takes for the CRD: its plural, singular, kind or short name, with or
    /// without group.
    pub fn means(&self, crd: &CrdHead) -> bool {
        let (alias, group) = self
            .text()
            .split_once('.')
            .unwrap_or((self.text(), &crd.spec.group));
        let names = &crd.spec.names;
        let mut aliases = [&names.plural, &names.kind]
            .into_iter()
            .chain(&names.singular)
            .chain(names.short_names.iter().flatten());
        self.matches(crd)
            || (group == crd.spec.group && aliases.any(|name| name.eq_ignore_ascii_case(alias)))
    }
}

/// Reads a label selector as kubectl takes it. An empty one is refused, since it would select
/// everything.
pub fn parse_selector(text: &str) -> Result<Selector, String> {
    let mut in_set = false;
    let terms = text.split(|c| {
        in_set = c == '(' || (in_set && c != ')');
        c == ',' && !in_set
    });
    let parse = |term: &str| {
        requirement(term.trim()).ok_or_else(|| format!("{term:?} is not a label requirement"))
    };
    terms.map(parse).collect()
}

fn requirement(term: &str) -> Option<Expression> {
    let value = |text: &str| {
        Some(text.trim().to_owned()).filter(|text| {
            text.chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        })
    };
    let key = |text: &str| value(text).filter(|key| !key.is_empty());
    if let Some((head, values)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let values: BTreeSet<_> = values.split(',').map(value).collect::<Option<_>>()?;
        return match head.trim().rsplit_once(' ')? {
            (name, "in") => Some(Expression::In(key(name)?, values)),
            (name, "notin") => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    if let Some((name, wanted)) = term.split_once("!=") {
        return Some(Expression::NotEqual(key(name)?, value(wanted)?));
    }
    if let Some((name, wanted)) = term.split_once("==").or_else(|| term.split_once('=')) {
        return Some(Expression::Equal(key(name)?, value(wanted)?));
    }
    term.strip_prefix('!').map_or_else(
        || key(term).map(Expression::Exists),
        |name| key(name).map(Expression::DoesNotExist),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selection(names: &[&str]) -> Selection {
        let names = names.iter().map(|name| NamePattern::parse(name).unwrap());
        Selection {
            names: names.collect(),
            ..Selection::default()
        }
    }

    #[test]
    fn an_exclusion_wins_wherever_it_stands_and_selects_nothing_by_itself() {
        let matches = |names: &[&str], name: &str| {
            let mut crd = CrdHead::default();
            crd.metadata.name = Some(name.to_owned());
            selection(names).matches(&crd)
        };

        for names in [["*.g", "!widgets.*"], [" ! crd/Widgets.g", "*.g"]] {
            assert!(matches(&names, "things.g") && !matches(&names, "widgets.g"));
            assert!(!matches(&names, "things.other") && selection(&names).validate().is_ok());
        }
        assert!(selection(&["!widgets.*"]).validate().is_err());
    }

    #[test]
    fn a_pattern_that_no_name_can_match_is_known_and_cannot_exclude() {
        for text in [
            "^a.*$", "a.g,b.g", "a.g/v1", "a_b.g", ".g", "a.g b.g", "a.!g",
        ] {
            assert!(!NamePattern::parse(text).unwrap().can_match(), "{text}");
            assert!(NamePattern::parse(&format!("!{text}")).is_err(), "{text}");
        }
        for text in ["*", "{a,b}.g", "[!a]?.g", "a-1.g"] {
            assert!(NamePattern::parse(text).unwrap().can_match(), "{text}");
        }
    }

    #[test]
    fn selectors_are_read_as_kubectl_reads_them() {
        let selector =
            parse_selector("a=1, b == 2,c!=3,d in (4, 5),e notin (6),x.io/f,!g").unwrap();
        assert_eq!(
            selector.to_string(),
            "a=1,b=2,c!=3,d in (4,5),e notin (6),x.io/f,!g"
        );
        for broken in ["", "a=1,", "a in (1", "a b", "=1", "a=(1)"] {
            assert!(parse_selector(broken).is_err(), "{broken}");
        }
    }
}
