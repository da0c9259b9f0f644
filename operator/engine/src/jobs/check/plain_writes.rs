//! Finds the objects that the next ordinary write would cost a value or their owners, under the
//! release's CRD or else under the cluster's.

use std::{cell::RefCell, collections::BTreeSet};

use restow_core::{
    findings::{Finding, FindingGroups, PathList, PlainWriteFinding, Severity},
    model::{Mode, Resource, Version, VersionPair},
    release::values_without_place,
};
use restow_fields::{Difference, ValuePath, mistyped};
use serde_json::Value;

use super::{Answer, Check, CheckQuestion, CheckedCrd};
use crate::assess::{AssessedObject, Assessor};

struct PlainWrites<'a> {
    allow_loss: &'a BTreeSet<String>,
    today: &'a Resource,
    /// The release's, if the question is about one.
    then: &'a Resource,
    is_release: bool,
    pairs_today: Vec<VersionPair>,
    pairs_then: Vec<VersionPair>,
}

pub async fn judge(check: &Check<'_>, checked: &CheckedCrd<'_>, answer: &mut Answer) {
    let today = &*checked.crd.resource;
    let then = match (checked.question, &checked.next) {
        (CheckQuestion::Overview, _) => today,
        (_, Some(next)) => &next.resource,
        (_, None) => return,
    };
    if !answer.has_objects {
        return;
    }
    let named = checked.snapshot.entries.iter().map(|row| &*row.version);
    // The entries in a version that leaves are a problem already.
    let leaves = |version: &&str| checked.plan.options.retire.contains(*version);
    let named = BTreeSet::from_iter(named.filter(|version| !leaves(version)));
    let writes = PlainWrites {
        allow_loss: &checked.plan.options.allow_loss,
        today,
        then,
        is_release: checked.next.is_some(),
        // What is so today already is not the release's doing.
        pairs_today: match checked.next {
            Some(_) => today.unequal_pairs(&named),
            None => Vec::new(),
        },
        pairs_then: then.unequal_pairs(&named),
    };
    let read_through = match today.serves(then.storage()) {
        true => then.storage(),
        false => today.best_target(),
    };
    let Some(version) = today.version(read_through) else {
        return;
    };
    let lacking = writes.versions_lacking_fields_of(version);
    // The server has validated every value by the one schema that such a CRD has ever had.
    let has_one_schema = checked.crd.generation == 1 && today.versions.len() == 1;
    let looks_at_types = !writes.is_release && !has_one_schema;
    if lacking.is_empty() && writes.pairs_then.is_empty() && !looks_at_types {
        return;
    }
    let found = RefCell::new(FindingGroups::default());
    let judge = async |AssessedObject {
                           object, evidence, ..
                       }: &AssessedObject<'_>| {
        let (entries, content) = (object.entries.iter(), &evidence.views[read_through].content);
        let named = BTreeSet::from_iter(entries.map(|entry| today.version_in(&entry.api_version)));
        let mut findings = writes.dropped_values(content, &named, (version, &lacking));
        findings.extend(writes.erased_entries(content, &named));
        let paths = PathList::unless_empty(mistyped(content, &version.schema));
        findings.extend(paths.filter(|_| looks_at_types).map(|paths| {
            let version = version.name.clone();
            PlainWriteFinding::Mistyped { version, paths }.into()
        }));
        found.borrow_mut().add(Some(&object.name()), &findings);
    };
    let assessor = Assessor::new(check.cluster, &checked.plan, Mode::Observe);
    let unread = assessor
        .read_all((&[read_through], check.concurrency), judge)
        .await;
    found
        .take()
        .list()
        .into_iter()
        .for_each(|group| answer.add(group));
    // The sweep has said so already, if a webhook or a lost version is the cause.
    if answer
        .problems
        .iter()
        .all(|group| !group.finding.reason().is_breakage())
    {
        answer.not_checked.extend(unread);
    }
}

impl<'a> PlainWrites<'a> {
    /// Many CRDs serve an old version that lacks the newest fields. A release makes that worse only
    /// if it takes away the webhook that has kept the values.
    fn versions_lacking_fields_of(&self, version: &Version) -> Vec<&'a Version> {
        let is_in_use = |name: &str| self.then.serves(name) || name == self.then.storage();
        let is_asked = self.then.webhook.is_none()
            && (!self.is_release || (self.today.webhook.is_some() && is_in_use(&version.name)));
        let lacks = |other: &&Version| {
            let difference = Difference::between(&version.schema, &other.schema);
            !(difference.gaps.is_empty() && difference.retyped.is_empty())
        };
        let others = self.then.versions.iter().filter(|other| {
            is_asked && other.name != version.name && is_in_use(&other.name) && !other.is_closed
        });
        others.filter(lacks).collect()
    }

    fn dropped_values(
        &self,
        content: &Value,
        named: &BTreeSet<&str>,
        (version, lacking): (&Version, &[&Version]),
    ) -> Vec<Finding> {
        let finding = |other: &&Version| {
            let paths = values_without_place(content, &version.schema, &other.schema);
            let (_, lost) = ValuePath::partition(paths, self.allow_loss);
            let through = if other.storage { version } else { other };
            let is_at_risk = self.is_release || named.contains(&*through.name);
            let finding = PlainWriteFinding::DropsValues {
                through: through.name.clone(),
                paths: PathList::unless_empty(lost)?,
                severity: if is_at_risk {
                    Severity::Blocker
                } else {
                    Severity::Notice
                },
                is_of_release: self.is_release,
            };
            Some(finding.into())
        };
        lacking.iter().filter_map(finding).collect()
    }

    fn erased_entries(&self, content: &Value, named: &BTreeSet<&str>) -> Vec<Finding> {
        let then = self.then;
        let today = (self.today).fields_that_erase_entries(&self.pairs_today, content, named);
        let finding = |(pair, mut fields): (&VersionPair, BTreeSet<String>)| {
            fields.retain(|field| today.get(pair).is_none_or(|known| !known.contains(field)));
            let can_retire = |version: &&String| {
                *version != then.best_target()
                    && (**version == pair.to || *version != then.preferred())
            };
            let finding = PlainWriteFinding::ErasesEntries {
                retire: [&pair.to, &pair.from].into_iter().find(can_retire).cloned(),
                pair: pair.clone(),
                paths: PathList::unless_empty(fields)?,
                is_of_release: self.is_release,
            };
            Some(finding.into())
        };
        let fields = then.fields_that_erase_entries(&self.pairs_then, content, named);
        fields.into_iter().filter_map(finding).collect()
    }
}
