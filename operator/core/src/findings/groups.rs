//! Findings with the objects that have them, in memory that does not grow with the number of
//! objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::discriminant,
};

use restow_crds::Cause;
use restow_fields::digest;

use super::{Finding, ReferenceFinding, Severity, Wording};
use crate::model::{Managers, ObjectName};

const MAX_NAMES: usize = 1000;
/// Objects can each lose other paths. Past this many groups, only the reason tells them apart.
const MAX_GROUPS: usize = 100;

/// One finding, and the objects that have it.
#[derive(Clone, Debug)]
pub struct FindingGroup {
    pub finding: Finding,
    /// 0 for a finding that is not about objects.
    pub count: i64,
    /// May be only the first of them.
    pub objects: Vec<String>,
    pub weight: Weight,
}

/// What the question that was asked, or the user, makes of a finding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    /// Its own severity decides.
    #[default]
    Own,
    /// It stands in the way of what was asked, even if it is only a notice to a migration.
    InTheWay,
    /// The user has looked at it, and made it a notice.
    Accepted,
    /// It concerns a version through which no client writes these objects.
    NobodyAtRisk,
}

/// Counts the objects of each finding, in bounded memory.
#[derive(Clone, Debug, Default)]
pub struct FindingGroups(BTreeMap<Finding, Tally>);

#[derive(Clone, Debug, Default)]
struct Tally {
    managers: Managers,
    count: i64,
    objects: BTreeSet<ObjectName>,
}

impl FindingGroup {
    pub fn of_objects(finding: impl Into<Finding>, count: i64, objects: Vec<String>) -> Self {
        Self {
            finding: finding.into(),
            count,
            objects,
            weight: Weight::Own,
        }
    }

    pub fn with_weight(self, weight: Weight) -> Self {
        Self { weight, ..self }
    }

    pub fn blocks(&self) -> bool {
        match self.weight {
            Weight::Own => self.finding.blocks(),
            Weight::InTheWay => true,
            Weight::Accepted | Weight::NobodyAtRisk => false,
        }
    }

    /// As a report shows it.
    pub fn cause(&self, wording: &Wording) -> Cause {
        let mut explanation = self.finding.explain(wording);
        match self.weight {
            Weight::Own | Weight::InTheWay => {}
            Weight::Accepted => explanation
                .message
                .insert_str(0, "Accepted with --accept. "),
            Weight::NobodyAtRisk => {
                explanation.remedy =
                    "No client writes them through that version, so nothing is due until one does."
                        .to_owned();
            }
        }
        if let Some((verb, first)) = explanation.kubectl_verb.zip(self.objects.first()) {
            let command = wording.kubectl(verb, &ObjectName::parse(first));
            explanation.remedy += &format!(" For {first}, run {command}.");
        }
        Cause {
            reason: explanation.reason.to_string(),
            message: explanation.message,
            remedy: explanation.remedy,
            paths: explanation.paths,
            managers: explanation.managers,
            count: self.count,
            objects: self.objects.clone(),
        }
    }
}

impl From<Finding> for FindingGroup {
    fn from(finding: Finding) -> Self {
        Self::of_objects(finding, 0, Vec::new())
    }
}

impl FindingGroups {
    /// Adds all findings about one object, or about none.
    pub fn add<'f>(
        &mut self,
        object: Option<&ObjectName>,
        findings: impl IntoIterator<Item = &'f Finding>,
    ) {
        let mut counted = BTreeSet::new();
        for finding in findings {
            let mut key = finding.clone();
            let managers = key.managers_mut().map(std::mem::take);
            if object.is_some() && self.0.len() >= MAX_GROUPS && !self.0.contains_key(&key) {
                key = self.overflow_group(key);
            }
            let tally = self.0.entry(key.clone()).or_default();
            tally.managers.extend(managers.into_iter().flatten());
            if let Some(name) = object
                && counted.insert(key)
            {
                tally.count += 1;
                if tally.objects.len() < MAX_NAMES {
                    tally.objects.insert(name.clone());
                }
            }
        }
    }

    /// The first finding of its kind always gets a group of its own. So does whatever stops a run:
    /// there are few of those, and each can have its own command that recovers an object.
    fn overflow_group(&self, finding: Finding) -> Finding {
        let explanation = finding.explain(&Wording::ANY);
        let is_first = !self.0.keys().any(|listed| listed.kind() == finding.kind());
        if is_first || explanation.severity >= Severity::StopsSweep {
            return finding;
        }
        Finding::More {
            reason: explanation.reason,
            severity: explanation.severity,
            actor: explanation.actor,
        }
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.0.keys()
    }

    /// In the order of their reasons.
    pub fn list(&self) -> Vec<FindingGroup> {
        let group = |(finding, tally): (&Finding, &Tally)| {
            let mut finding = finding.clone();
            if let Some(managers) = finding.managers_mut() {
                managers.clone_from(&tally.managers);
            }
            if let Some(refusal) = finding.refusal_mut() {
                refusal.object = tally.objects.first().cloned();
            }
            let objects = tally.objects.iter().map(ObjectName::to_string).collect();
            FindingGroup::of_objects(finding, tally.count, objects)
        };
        let mut groups: Vec<_> = self.0.iter().map(group).collect();
        groups.sort_by_cached_key(|group| group.finding.reason());
        groups
    }
}

/// The same for findings that differ only in their data.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FindingKind(u64);

impl Finding {
    pub fn kind(&self) -> FindingKind {
        let inner = match self {
            Self::Value(finding) => digest(discriminant(finding)),
            Self::Entry(finding) => digest(discriminant(finding)),
            Self::Removal(finding) => digest(discriminant(finding)),
            Self::Reference(ReferenceFinding::Helm(finding)) => {
                digest(("helm", discriminant(finding)))
            }
            Self::Reference(finding) => digest(discriminant(finding)),
            Self::Release(finding) => digest(discriminant(finding)),
            Self::PlainWrite(finding) => digest(discriminant(finding)),
            Self::Move(finding) => digest(discriminant(finding)),
            Self::Policy(finding) => digest(discriminant(finding)),
            Self::Webhook(finding) => digest(discriminant(finding)),
            Self::Upgrade(finding) => digest(discriminant(finding)),
            Self::Restore(finding) => digest(discriminant(finding)),
            Self::Resource(finding) => digest(discriminant(finding)),
            _ => 0,
        };
        FindingKind(digest((discriminant(self), inner)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        findings::{EntryFinding, PathList, Reason, Restoration, ValueFinding},
        model::ClientRisk,
    };

    fn served_for(manager: &str) -> Finding {
        Finding::Entry(EntryFinding::StillServed {
            version: "v1".into(),
            risk: ClientRisk::ConversionWebhook,
            managers: [manager.to_owned()].into(),
        })
    }

    #[test]
    fn findings_that_differ_in_their_managers_are_one_and_count_each_object_once() {
        let mut groups = FindingGroups::default();

        groups.add(
            Some(&ObjectName::parse("a")),
            &[served_for("alice"), served_for("bob")],
        );
        groups.add(Some(&ObjectName::parse("b")), &[served_for("carol")]);

        let [group] = &groups.list()[..] else {
            panic!("{groups:?}")
        };
        assert_eq!(group.count, 2);
        assert_eq!(
            group.cause(&Wording::ANY).managers,
            ["alice", "bob", "carol"]
        );
    }

    /// Each of 500 objects would lose another path.
    fn overflowing() -> FindingGroups {
        let mut groups = FindingGroups::default();
        for number in 0..500 {
            let loss = Finding::Value(ValueFinding::WouldLoseData {
                storage: "v2".into(),
                paths: [format!("spec.field{number}")].into_iter().collect(),
            });
            groups.add(Some(&ObjectName::parse(&number.to_string())), [&loss]);
        }
        groups
    }

    #[test]
    fn past_the_limit_all_damage_and_the_first_finding_of_each_kind_are_still_shown() {
        let mut groups = overflowing();
        let paths = || PathList::from_iter(["spec.color".to_owned()]);
        let lost = |earlier: &str| ValueFinding::ValuesLost {
            paths: paths(),
            earlier: Some(earlier.to_owned()),
        };
        let damaged = |restoration| EntryFinding::EntriesDamaged {
            restoration,
            managers: Managers::new(),
        };
        let late: [Finding; _] = [
            served_for("alice"),
            lost("/a").into(),
            lost("/b").into(),
            damaged(Restoration::Done).into(),
            damaged(Restoration::Failed).into(),
            ValueFinding::AdmissionWouldLoseData { paths: paths() }.into(),
        ];

        groups.add(Some(&ObjectName::parse("late")), &late);

        let listed = Vec::from_iter(groups.list().into_iter().map(|group| group.finding));
        for finding in late {
            assert!(listed.contains(&finding), "{finding:?}");
        }
    }

    #[test]
    fn past_the_limit_every_object_is_still_counted_under_its_reason() {
        let mut groups = overflowing();

        groups.add(Some(&ObjectName::parse("last")), [&Finding::TooLarge]);

        let mut listed = groups.list();
        assert_eq!(listed.pop().unwrap().finding, Finding::TooLarge);
        assert_eq!(listed.len(), MAX_GROUPS + 1);
        assert_eq!(listed.iter().map(|group| group.count).sum::<i64>(), 500);
        for group in listed {
            assert!(group.blocks() && group.finding.reason() == Reason::WouldLoseData);
        }
    }
}
