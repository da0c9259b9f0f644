//! The set of paths that one entry owns.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error, ser::SerializeMap};
use serde_json::Value;

use super::{Path, Step};

/// A node can be a member, have children, or both. No child is ever empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSet {
    pub(super) member: bool,
    pub(super) children: BTreeMap<Step, FieldSet>,
}

impl FieldSet {
    pub(super) fn leaf() -> Self {
        Self {
            member: true,
            children: BTreeMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    pub fn has_children(&self) -> bool {
        !self.children.is_empty()
    }

    pub fn children(&self) -> impl Iterator<Item = (&Step, &FieldSet)> {
        self.children.iter()
    }

    pub fn at(&self, path: &[Step]) -> Option<&FieldSet> {
        path.iter()
            .try_fold(self, |node, step| node.children.get(step))
    }

    pub fn contains(&self, path: &[Step]) -> bool {
        self.at(path).is_some_and(|node| node.member)
    }

    /// Whether the set names the path or something that is owned as a whole around it. A list item
    /// in the path stands for any item, since versions can name items in different ways.
    pub fn may_own(&self, path: &[Step]) -> bool {
        match path {
            [] => self.member,
            _ if self.member && !self.has_children() => true,
            [step, rest @ ..] if step.is_item() => {
                self.children.values().any(|item| item.may_own(rest))
            }
            [step, rest @ ..] => self
                .children
                .get(step)
                .is_some_and(|child| child.may_own(rest)),
        }
    }

    pub fn insert(&mut self, path: &[Step]) {
        self.graft(path, &Self::leaf());
    }

    /// Adds `subtree` below `path`.
    pub fn graft(&mut self, path: &[Step], subtree: &FieldSet) {
        if !subtree.is_empty() {
            path.iter()
                .fold(self, |node, step| {
                    node.children.entry(step.clone()).or_default()
                })
                .unite(subtree);
        }
    }

    pub fn unite(&mut self, other: &FieldSet) {
        self.member |= other.member;
        for (step, child) in &other.children {
            self.children.entry(step.clone()).or_default().unite(child);
        }
    }

    pub fn union<'a>(sets: impl IntoIterator<Item = &'a FieldSet>) -> Self {
        let mut all = Self::default();
        sets.into_iter().for_each(|set| all.unite(set));
        all
    }

    pub fn difference(&self, other: &FieldSet) -> Self {
        let children = self.children.iter().map(|(step, child)| {
            let rest = other
                .children
                .get(step)
                .map_or_else(|| child.clone(), |o| child.difference(o));
            (step.clone(), rest)
        });
        Self {
            member: self.member && !other.member,
            children: children.filter(|(_, rest)| !rest.is_empty()).collect(),
        }
    }

    pub fn intersection(&self, other: &FieldSet) -> Self {
        self.difference(&self.difference(other))
    }

    /// Every member, parents first.
    pub fn members(&self) -> Vec<Path> {
        fn collect(node: &FieldSet, path: &mut Path, found: &mut Vec<Path>) {
            if node.member {
                found.push(path.clone());
            }
            for (step, child) in &node.children {
                path.push(step.clone());
                collect(child, path, found);
                path.pop();
            }
        }
        let mut found = Vec::new();
        collect(self, &mut Vec::new(), &mut found);
        found
    }

    /// The members that have no member below them.
    pub fn leaves(&self) -> Vec<Path> {
        let mut paths = self.members();
        paths.retain(|path| self.at(path).is_some_and(|node| !node.has_children()));
        paths
    }

    fn decode(json: &Value) -> Option<Self> {
        let object = json.as_object()?;
        let mut node = Self {
            member: object.is_empty(),
            children: BTreeMap::new(),
        };
        for (key, child) in object {
            if key == "." {
                node.member = true;
            } else {
                node.graft(&[Step::decode(key)?], &Self::decode(child)?);
            }
        }
        Some(node)
    }
}

impl<P: AsRef<[Step]>> FromIterator<P> for FieldSet {
    fn from_iter<I: IntoIterator<Item = P>>(paths: I) -> Self {
        let mut set = Self::default();
        paths.into_iter().for_each(|path| set.insert(path.as_ref()));
        set
    }
}

impl<'de> Deserialize<'de> for FieldSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let root = Self::decode(&Value::deserialize(deserializer)?)
            .ok_or_else(|| D::Error::custom("fieldsV1 is not a set of paths"))?;
        // At the root, `{}` is the empty set.
        Ok(Self {
            member: false,
            ..root
        })
    }
}

impl Serialize for FieldSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if self.member && self.has_children() {
            map.serialize_entry(".", &Self::default())?;
        }
        for (step, child) in &self.children {
            map.serialize_entry(&step.encode(), child)?;
        }
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection::vec, prelude::*};
    use serde_json::json;

    use super::*;
    use crate::testing::{seeded, set};

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![
            "[ab.:é\"]{0,2}".prop_map(Step::Field),
            (0..3).prop_map(|port| Step::key(
                [("port".to_owned(), json!(port))].into_iter().collect()
            )),
            "[a<\\\\]".prop_map(|text| Step::member(json!(text))),
            (0..2usize).prop_map(Step::Index),
        ]
    }

    fn paths() -> impl Strategy<Value = BTreeSet<Path>> {
        vec(vec(step(), 1..4), 0..12).prop_map(BTreeSet::from_iter)
    }

    /// Mostly well formed, so that the faults lie deep.
    fn any_fields_v1() -> impl Strategy<Value = Value> {
        let key = prop_oneof![
            20 => step().prop_map(|step| step.encode()),
            4 => Just(".".to_owned()),
            4 => r#"v:-?[0-9]{1,25}(\.[0-9])?(e[0-9]{1,3})?"#,
            1 => r#"[fkvi]?:?\PC{0,6}"#,
        ];
        let leaf =
            prop_oneof![30 => Just(json!({})), 1 => Just(json!([null, 1])), 1 => Just(Value::Null)];
        leaf.prop_recursive(6, 40, 4, move |inner| {
            vec((key.clone(), inner), 0..4).prop_map(Value::from_iter)
        })
    }

    fn listed(set: &FieldSet) -> BTreeSet<Path> {
        set.members().into_iter().collect()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_set_survives_encoding(paths in paths()) {
            let original: FieldSet = paths.iter().collect();
            prop_assert_eq!(listed(&set(json!(original))), paths);
        }

        #[test]
        fn operations_agree_with_plain_sets(a in paths(), b in paths()) {
            let (left, right): (FieldSet, FieldSet) = (a.iter().collect(), b.iter().collect());
            prop_assert_eq!(FieldSet::union([&left, &right]), (&a | &b).iter().collect());
            prop_assert_eq!(left.difference(&right), (&a - &b).iter().collect());
            prop_assert_eq!(left.intersection(&right), (&a & &b).iter().collect());
        }

        #[test]
        fn any_json_is_a_set_that_survives_encoding_or_is_refused(json in any_fields_v1()) {
            if let Ok(read) = serde_json::from_value::<FieldSet>(json) {
                prop_assert_eq!(set(json!(read)), read);
            }
        }

        #[test]
        fn any_key_decodes_to_a_stable_step_or_is_refused(key in "[fkvi.]?:?[\\[\\]{}\":,a1é\\\\-]{0,9}") {
            if let Some(step) = Step::decode(&key) {
                prop_assert_eq!(Step::decode(&step.encode()), Some(step));
            }
        }
    }

    #[test]
    fn keys_compare_by_meaning() {
        assert_eq!(
            set(json!({r#"k:{"b":"\u003c","a":1}"#: {}})),
            set(json!({r#"k:{"a":1,"b":"<"}"#: {}}))
        );
    }

    #[test]
    fn an_unknown_kind_of_step_is_refused() {
        assert!(serde_json::from_value::<FieldSet>(json!({"x:spec": {}})).is_err());
    }
}
