//! A resource as kubectl names it, or a wildcard as an EncryptionConfiguration has it.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;

/// A resource, or a wildcard for several, as the user has written it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ResourceName {
    /// A plural, a singular, a kind, a short name, or `*`.
    pub alias: String,
    /// `None` for the first group that has the alias. It is empty for the core group, and `*` for
    /// all. A version can stand before it.
    pub group: Option<String>,
    /// It is from an EncryptionConfiguration, where only the exact plural and group count.
    pub is_literal: bool,
}

impl ResourceName {
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::split(&text.trim().to_lowercase(), false)
    }

    /// Here a name without a group is one of the core group.
    pub fn parse_literal(text: &str) -> Result<Self, String> {
        Self::split(text, true)
    }

    fn split(text: &str, is_literal: bool) -> Result<Self, String> {
        let (alias, group) = match text.split_once('.') {
            Some((alias, group)) => (alias, Some(group)),
            None => (text, is_literal.then_some("")),
        };
        let is_name = |part: &str| {
            part.chars()
                .all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        let is_valid = match (alias, group) {
            ("*", Some(group)) => group == "*" || is_name(group),
            _ => !alias.is_empty() && is_name(alias) && group.is_none_or(is_name),
        };
        if !is_valid {
            return Err(
                "neither a resource, such as secrets or deployments.apps, nor a wildcard: \
                 '*.apps', '*.' or '*.*'"
                    .to_owned(),
            );
        }
        Ok(Self {
            alias: alias.to_owned(),
            group: group.map(str::to_owned),
            is_literal,
        })
    }

    pub fn is_wildcard(&self) -> bool {
        self.alias == "*"
    }

    pub fn can_be_in(&self, group: &str, version: &str) -> bool {
        self.group.as_ref().is_none_or(|given| {
            let after_version = given
                .strip_prefix(version)
                .and_then(|rest| rest.strip_prefix('.'));
            given == "*" || given == group || (!self.is_literal && after_version == Some(group))
        })
    }

    /// kubectl takes a short name only if nothing has that name in full.
    pub fn names(&self, resource: &APIResource, with_short_names: bool) -> bool {
        self.is_wildcard()
            || match self.is_literal {
                true => self.alias == resource.name,
                false => self.is_alias_of(resource, with_short_names),
            }
    }

    pub fn is_alias_of(&self, resource: &APIResource, with_short_names: bool) -> bool {
        let short = resource
            .short_names
            .iter()
            .flatten()
            .filter(|_| with_short_names);
        let mut aliases = [&resource.name, &resource.singular_name, &resource.kind]
            .into_iter()
            .chain(short);
        aliases.any(|alias| alias.eq_ignore_ascii_case(&self.alias))
    }
}

impl fmt::Display for ResourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group.as_deref() {
            Some(group) if !group.is_empty() || self.is_wildcard() => {
                write!(f, "{}.{group}", self.alias)
            }
            _ => f.write_str(&self.alias),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_matched_whole_with_or_without_its_version() {
        let can_be_in = |name, group| ResourceName::parse(name).unwrap().can_be_in(group, "v1");

        for (name, group) in [
            ("cm", "apps"),
            ("*.", ""),
            ("*.*", "apps"),
            ("Deploy.v1.apps", "apps"),
            ("pods.v1.", ""),
        ] {
            assert!(can_be_in(name, group), "{name}");
        }
        assert!(!can_be_in("*.", "apps") && !can_be_in("*.k8s.io", "events.k8s.io"));
        for broken in ["", "*", "secrets.*", "sec*", "a/b", "*.a b"] {
            assert!(ResourceName::parse(broken).is_err(), "{broken}");
        }
    }
}
