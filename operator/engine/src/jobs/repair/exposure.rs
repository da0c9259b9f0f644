//! Looks at the objects of a lost version while all are held, before any client can write them.

use std::{cell::RefCell, collections::BTreeSet};

use restow_core::{
    findings::{Finding, FindingGroups},
    model::{Mode, ObjectMetadata, ObjectName, VersionPlan, View},
    release::{Held, Outline},
    rewrite::{Due, Returned},
};

use crate::{
    assess::{AssessedObject, Assessor, Pager},
    cluster::{Cluster, Failure, Objects},
};

/// The names are part of a validation rule, which cannot be much longer.
const MAX_HELD_NAMES_BYTES: usize = 50_000;
const DUE: Due = Due {
    may_be_stored_as_old: true,
    returned: Returned::Nobody,
};

/// The objects that a write could cost a value, and why. `plan` must keep all entries, since their
/// probes go through a version that holds the objects.
pub async fn objects_at_risk(
    cluster: &Cluster,
    plan: &VersionPlan,
    concurrency: usize,
) -> Result<(Held, FindingGroups), Failure> {
    let assessor = Assessor::new(cluster, plan, Mode::DryRun);
    let found = RefCell::new((BTreeSet::new(), FindingGroups::default()));
    let views = plan.versions_to_read();
    let blockers = async |mut assessed: AssessedObject<'_>| {
        let mut findings = assessor.plan_object(&mut assessed, &DUE).await?.findings;
        findings.retain(|finding| finding.blocks() && *finding != Finding::Terminating);
        Ok(findings)
    };
    let visit = async |name: &ObjectName, listed: Result<AssessedObject<'_>, _>| {
        let blockers = assessor
            .findings((name, listed), &plan.target, &blockers)
            .await;
        if !blockers.is_empty() {
            let (names, findings) = &mut *found.borrow_mut();
            names.insert(name.name.clone());
            findings.add(Some(name), &blockers);
        }
    };
    let pager = Pager::new(assessor.objects.clone(), plan, views, String::new());
    pager.for_each(concurrency, visit).await?;
    cluster.check_running()?;
    let (names, findings) = found.take();
    let bytes: usize = names.iter().map(|name| name.len() + r#""","#.len()).sum();
    match bytes > MAX_HELD_NAMES_BYTES {
        true => Ok((Held::All, findings)),
        false => Ok((Held::Named(names), findings)),
    }
}

/// As much of the version's schema as the entries in it show.
pub async fn outline(
    cluster: &Cluster,
    plan: &VersionPlan,
    version: &str,
) -> Result<Outline, Failure> {
    let objects = Objects {
        cluster: cluster.clone(),
        resource: &plan.resource,
    };
    let mut pager =
        Pager::new(objects, plan, vec![version], String::new()).through_first_version_alone();
    let (mut outline, target) = (Outline::default(), plan.resource.schema(&plan.target));
    while let Some(page) = pager.next().await? {
        for (_, json) in &page.items {
            // The migration names an object that cannot be read.
            let json = json.get().as_bytes();
            let (Ok(object), Ok(view)) = (ObjectMetadata::parse(json), View::parse(json)) else {
                continue;
            };
            let entries = object.entries.iter();
            for entry in entries.filter(|entry| plan.version_of(entry) == version) {
                outline.add(&entry.fields, &view.content, target);
            }
        }
    }
    Ok(outline)
}
