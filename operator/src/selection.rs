//! Which CRDs the user means: by name or glob, and by label.

use std::collections::BTreeSet;

use globset::{Glob, GlobMatcher};
use kube::core::{Expression, Selector, SelectorExt};

use crate::plan::CrdHead;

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
        (self.names.is_empty() || self.names.iter().any(|name| name.matches(crd)))
            && self.selector.matches(crd.labels())
    }
}

#[derive(Clone, Debug)]
pub struct NamePattern(GlobMatcher);

impl NamePattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let text = match text.split_once('/') {
            Some((kind, name)) if CRD_NAMES.contains(&kind.trim_end_matches(CRD_GROUP)) => name,
            _ => &text,
        };
        if text.is_empty() {
            return Err("a CRD name cannot be empty".to_owned());
        }
        Glob::new(text)
            .map(|glob| Self(glob.compile_matcher()))
            .map_err(|error| error.to_string())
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

    pub fn text(&self) -> &str {
        self.0.glob().glob()
    }

    pub fn is_glob(&self) -> bool {
        self.text().contains(['*', '?', '[', '{'])
    }

    pub fn matches(&self, crd: &CrdHead) -> bool {
        self.0.is_match(crd.name())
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
