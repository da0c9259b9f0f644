//! The manifest that plain `kubectl apply` keeps in an annotation. An apply removes only the fields
//! that it names, so it must name them as the next file will.

use restow_crds::ManagedFields;
use restow_fields::{Path, Step, without_unknown};
use serde_json::Value;

use super::Rewrite;
use crate::{
    findings::EntryFinding,
    manifest::{Destinations, LAST_APPLIED, LiveObject, ManifestConverter, Relation},
    model::{MOVE_VERSION, ObjectMetadata, VersionPlan, owned_by},
    rewrite::{Evidence, Question},
};

pub fn path() -> Path {
    ["metadata", "annotations", LAST_APPLIED]
        .map(Step::field)
        .into()
}

/// Gives the new annotation, where a webhook moves a field of it. Without one no field moves, and
/// kubectl ignores the version that it names.
pub fn converted(
    plan: &VersionPlan,
    object: &ObjectMetadata,
    rewrite: &mut Rewrite,
    evidence: &Evidence,
) -> Result<Option<String>, Question> {
    let resource = &plan.resource;
    if let Some(text) = after_moves(plan, object) {
        return Ok(Some(text));
    }
    let text = object.annotations.get(LAST_APPLIED).filter(|_| {
        resource.webhook.is_some() && plan.options.managed_fields != ManagedFields::Keep
    });
    let Some(manifest) = text.and_then(|text| serde_json::from_str::<Value>(text).ok()) else {
        return Ok(None);
    };
    let api_version = manifest["apiVersion"].as_str().unwrap_or_default();
    let from = resource.version_in(api_version);
    if from == api_version || !plan.is_retired(from) {
        return Ok(None);
    }
    let old = resource.can_read(from).then(|| evidence.view(from));
    let entries = rewrite.entries.iter();
    let in_target = entries.filter(|entry| plan.version_of(entry) == plan.target);
    let of_kubectl = in_target
        .clone()
        .filter(|entry| entry.fields.contains(&path()));
    let live = LiveObject {
        old: old.transpose()?.map(|view| &view.content),
        new: &evidence.view(&plan.target)?.content,
        owned: &owned_by(of_kubectl),
        owned_by_anyone: &owned_by(in_target),
        relation: Relation::LastApplied,
    };
    let converter = ManifestConverter {
        plan,
        from,
        known: &Destinations::default(),
    };
    match converter.convert(&manifest, Some(&live)) {
        Ok(converted) => {
            let mut relabelled = manifest.clone();
            relabelled["apiVersion"] = converted["apiVersion"].clone();
            Ok((converted != relabelled).then(|| format!("{converted}\n")))
        }
        Err(paths) => {
            let target = plan.target.clone();
            let notice = EntryFinding::LastAppliedKept { target, paths };
            rewrite.notices.push(notice.into());
            Ok(None)
        }
    }
}

/// A move has left each value in both its places, of which the target has one.
fn after_moves(plan: &VersionPlan, object: &ObjectMetadata) -> Option<String> {
    let resource = &plan.resource;
    resource.version(MOVE_VERSION)?;
    let both: Value = serde_json::from_str(object.annotations.get(LAST_APPLIED)?).ok()?;
    (both["apiVersion"] == resource.api_version(MOVE_VERSION)).then(|| {
        let mut manifest = without_unknown(&both, resource.schema(&plan.target));
        manifest["apiVersion"] = resource.api_version(&plan.target).into();
        format!("{manifest}\n")
    })
}
