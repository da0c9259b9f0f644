//! Keeps a restore from pointing a reference at a version that is gone, which a repair had ended.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    cluster::{Cluster, Failure},
    references::helm,
};

/// The first `apiVersion` that only the saved object names, and that does not serve that kind.
pub async fn unserved(
    cluster: &Cluster,
    saved: &Value,
    now: &Value,
) -> Result<Option<String>, Failure> {
    for (api_version, kind) in named_by(saved).difference(&named_by(now)) {
        match cluster.api_resources(api_version).await {
            Ok(resources) if resources.iter().any(|resource| resource.kind == *kind) => {}
            Ok(_) | Err(Failure::PathGone | Failure::Deleted) => {
                return Ok(Some(api_version.clone()));
            }
            Err(failure) => return Err(failure),
        }
    }
    Ok(None)
}

/// The types of an object's owners, and of the objects in it if it is a Helm record.
fn named_by(object: &Value) -> BTreeSet<(String, String)> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let owners = object["metadata"]["ownerReferences"]
        .as_array()
        .into_iter()
        .flatten();
    let owners = owners.map(|owner| (text(&owner["apiVersion"]), text(&owner["kind"])));
    let in_record = helm::types_in_record(object).into_iter();
    owners
        .chain(in_record.map(|found| (found.api_version, found.kind)))
        .collect()
}
