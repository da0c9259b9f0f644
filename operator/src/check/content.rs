//! Holds each object's values against the schemas of the release.

use std::collections::BTreeSet;

use super::{
    Answer, Check, CheckedCrd,
    rules::{self, VersionRules},
};
use crate::{
    assess::{Pager, list_finding},
    cluster::{Detail, Failure, Objects},
    fields::ValuePath,
    plan::{
        Comparison, Finding, FindingGroups, Managers, PathList, ReleaseFinding, Upgrade,
        ValueFinding, Version, View, Way,
    },
    release::Upcoming,
};

type Paths = BTreeSet<String>;

#[derive(Default)]
struct Findings {
    found: FindingGroups,
    not_checked: FindingGroups,
}

pub async fn judge(
    check: &Check<'_>,
    checked: &CheckedCrd<'_>,
    upgrade: Upgrade<'_>,
    upcoming: &Upcoming,
    answer: &mut Answer,
) {
    // A kind that cannot be listed is reported already.
    if checked.snapshot.objects.total == 0 {
        return;
    }
    let way = match check.upgrade {
        Some(_) if upgrade.needs_bridge() => Way::OverBridge,
        _ => Way::Direct,
    };
    let comparisons = upgrade.comparisons(way);
    let mut findings = Findings::default();
    let specs = async {
        Ok::<_, Failure>((
            check.cluster.crd_spec(&checked.crd.name).await?,
            upcoming.spec()?,
        ))
    };
    let rules = match specs.await {
        Ok((now, next)) => rules::of_release(upgrade, way, &now, &next),
        Err(failure) => {
            findings.not_checked.add(None, [&failure.finding()]);
            Vec::new()
        }
    };
    for version in &upgrade.now.resource.versions {
        let from_here: Vec<_> = comparisons
            .iter()
            .filter(|each| each.from.name == version.name)
            .collect();
        let rules = Vec::from_iter(
            rules
                .iter()
                .filter(|rules| rules.read_through == version.name),
        );
        if !version.served {
            findings
                .not_checked
                .add(None, &unreadable(version, &from_here, &check.allow_loss));
        } else if !(from_here.is_empty() && rules.is_empty())
            && let Err(failure) = compare(
                check,
                checked,
                &version.name,
                (&from_here, &rules),
                &mut findings,
            )
            .await
        {
            findings
                .not_checked
                .add(None, [&list_finding(&checked.plan, &failure, None)]);
        }
    }
    if upgrade.stores_through_webhook() && check.upgrade.is_none() {
        let storage = upgrade.next.resource.storage().to_owned();
        findings.not_checked.add(
            None,
            [&ReleaseFinding::ReleaseConvertsByWebhook { storage }.into()],
        );
    }
    findings
        .found
        .add(None, &endangered_entries(checked, upgrade));
    findings
        .found
        .list()
        .into_iter()
        .for_each(|group| answer.add(group));
    answer.not_checked.extend(findings.not_checked.list());
}

/// All the comparisons and rules are about objects as read through `version`.
async fn compare(
    check: &Check<'_>,
    checked: &CheckedCrd<'_>,
    version: &str,
    (comparisons, rules): (&[&Comparison<'_>], &[&VersionRules]),
    findings: &mut Findings,
) -> Result<(), Failure> {
    let plan = &checked.plan;
    let objects = Objects {
        cluster: check.cluster.clone(),
        resource: &plan.resource,
    };
    let mut pager = Pager::new(objects.clone(), plan, vec![version], String::new());
    while let Some(page) = pager.next().await? {
        for (name, json) in &page.items {
            // The pager turns to another version where the webhook fails.
            let view = if page.view == Some(version) {
                View::parse(json.get().as_bytes()).map_err(Failure::from)
            } else {
                let json = objects.get(version, name, Detail::Content).await;
                json.and_then(|json| Ok(View::parse(&json)?))
            };
            match view {
                Ok(view) => {
                    let about_view =
                        |comparison: &&Comparison| about(comparison, &view, &check.allow_loss);
                    let mut found = Vec::from_iter(comparisons.iter().flat_map(about_view));
                    for rules in rules {
                        let [broken, not_evaluated] = rules.judge(&view.content);
                        found.extend(broken);
                        findings.not_checked.add(Some(name), &not_evaluated);
                    }
                    findings.found.add(Some(name), &found);
                }
                Err(Failure::Deleted) => {}
                Err(failure) => findings
                    .not_checked
                    .add(Some(name), [&failure.finding_for(&plan.resource, version)]),
            }
        }
    }
    Ok(())
}

fn about(comparison: &Comparison, view: &View, allow_loss: &Paths) -> Vec<Finding> {
    let version = || comparison.to.name.clone();
    let (accepted, lost) = ValuePath::partition(comparison.lost(&view.content), allow_loss);
    let defaults = comparison
        .dropped_defaults(&view.content)
        .into_iter()
        .map(ValuePath::into_shown);
    let findings = [
        PathList::unless_empty(defaults).map(|paths| {
            Finding::Value(ValueFinding::DefaultsDropped {
                version: comparison.from.name.clone(),
                paths,
            })
        }),
        PathList::unless_empty(lost).map(|paths| {
            Finding::Release(ReleaseFinding::ReleaseDropsValues {
                version: version(),
                paths,
            })
        }),
        PathList::unless_empty(accepted)
            .map(|paths| Finding::Value(ValueFinding::LossAccepted { paths })),
        PathList::unless_empty(comparison.missing(&view.content)).map(|paths| {
            ReleaseFinding::ReleaseRequiresFields {
                version: version(),
                paths,
            }
            .into()
        }),
        PathList::unless_empty(comparison.mistyped(&view.content)).map(|paths| {
            ReleaseFinding::ReleaseRetypesValues {
                version: version(),
                paths,
            }
            .into()
        }),
    ];
    findings.into_iter().flatten().collect()
}

fn endangered_entries(checked: &CheckedCrd, upgrade: Upgrade) -> Vec<Finding> {
    let notice = |version: &Version| {
        let rows = checked
            .snapshot
            .entries
            .iter()
            .filter(|row| row.version == version.name);
        let managers: Managers = rows.map(|row| row.manager.clone()).collect();
        let paths = PathList::unless_empty(upgrade.defaults_unknown_to(&version.name))?;
        (!managers.is_empty()).then(|| {
            Finding::Release(ReleaseFinding::ReleaseDefaultsFields {
                lacked_by: version.name.clone(),
                paths,
                managers,
            })
        })
    };
    upgrade
        .next
        .resource
        .versions
        .iter()
        .filter_map(notice)
        .collect()
}

fn unreadable(
    unserved: &Version,
    comparisons: &[&Comparison],
    allow_loss: &Paths,
) -> Option<Finding> {
    let gaps = comparisons
        .iter()
        .flat_map(|each| each.gaps())
        .map(ValuePath::from_pattern);
    let (_, gaps) = ValuePath::partition(gaps, allow_loss);
    let paths = PathList::unless_empty(gaps)?;
    Some(
        ReleaseFinding::ReleaseDropsUnreadable {
            unserved: unserved.name.clone(),
            paths,
        }
        .into(),
    )
}
