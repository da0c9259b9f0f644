//! Holds each object's values against the schemas of the release.

use std::collections::BTreeSet;

use restow_core::{
    findings::{Finding, FindingGroups, PathList, ReleaseFinding, ValueFinding},
    model::{Version, View, WholeObject},
    release::{Comparison, Upgrade, Way, input::Upcoming},
};
use restow_fields::ValuePath;

use super::{Answer, Check, CheckedCrd, rules};
use crate::{
    assess::{Pager, list_finding},
    cluster::{Detail, Failure, Objects},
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
    let (comparisons, allow_loss) = (upgrade.comparisons(way), &checked.plan.options.allow_loss);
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
        if !upgrade.now.resource.can_read(&version.name) {
            findings
                .not_checked
                .add(None, &unreadable(version, &from_here, allow_loss));
        } else if !(from_here.is_empty() && rules.is_empty()) {
            let judge = |object: &WholeObject, not_checked: &mut FindingGroups| {
                let (name, view) = (object.metadata.name(), &object.view);
                let about_view = |comparison: &&Comparison| about(comparison, view, allow_loss);
                let mut found = Vec::from_iter(from_here.iter().flat_map(about_view));
                for rules in &rules {
                    let [broken, not_evaluated] = rules.judge(&view.content);
                    found.extend(broken);
                    not_checked.add(Some(&name), &not_evaluated);
                }
                findings.found.add(Some(&name), &found);
            };
            visit(
                check,
                checked,
                &version.name,
                &mut findings.not_checked,
                judge,
            )
            .await;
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
        .list()
        .into_iter()
        .for_each(|group| answer.add(group));
    answer.not_checked.extend(findings.not_checked.list());
}

/// Shows `judge` each object as it reads through `version`.
pub(super) async fn visit(
    check: &Check<'_>,
    checked: &CheckedCrd<'_>,
    version: &str,
    not_checked: &mut FindingGroups,
    mut judge: impl FnMut(&WholeObject, &mut FindingGroups),
) {
    let plan = &checked.plan;
    let objects = Objects {
        cluster: check.cluster.clone(),
        resource: &plan.resource,
    };
    let mut pager = Pager::new(objects.clone(), plan, vec![version], String::new());
    loop {
        let page = match pager.next().await {
            Ok(Some(page)) => page,
            Ok(None) => return,
            Err(failure) => return not_checked.add(None, [&list_finding(plan, &failure, None)]),
        };
        for (name, json) in &page.items {
            // The pager turns to another version where the webhook fails.
            let object = if page.view == Some(version) {
                WholeObject::parse(json.get().as_bytes()).map_err(Failure::from)
            } else {
                let json = objects.get(version, name, Detail::Content).await;
                json.and_then(|json| Ok(WholeObject::parse(&json)?))
            };
            match object {
                Ok(object) => judge(&object, not_checked),
                Err(Failure::Deleted) => {}
                Err(failure) => {
                    not_checked.add(Some(name), [&failure.finding_for(&plan.resource, version)])
                }
            }
        }
    }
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
