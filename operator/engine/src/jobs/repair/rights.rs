//! Finds out before the first change whether every reference can be repaired.

use std::collections::{BTreeMap, BTreeSet};

use restow_core::{
    findings::Severity,
    model::{Crd, ObjectName, Options},
};

use crate::{
    cluster::{Cluster, Failure},
    references::{AnyObject, References, Removal},
};

/// Fails with the first right that the repair of this CRD's references needs and does not have.
pub async fn check_rights(
    cluster: &Cluster,
    references: &References,
    crd: &Crd,
    retire: &BTreeSet<String>,
) -> Result<(), Failure> {
    let plan = crd.version_plan(Options {
        retire: retire.clone(),
        ..Options::default()
    });
    let removal = &Removal {
        crd,
        next: None,
        asked: &plan.options.retire,
        severity: &|version| plan.is_retired(version).then_some(Severity::Blocker),
    };
    let releases = references.helm.all();
    let revisions = releases.flat_map(|release| release.revisions_naming(removal));
    let dependents = references.dependents.naming(removal).into_iter();

    // One review nearly always answers for a whole kind, or else for a whole namespace.
    let mut answers = BTreeMap::new();
    'objects: for AnyObject { kind, name } in dependents.chain(revisions.map(|each| &each.record)) {
        for namespace in ["", &name.namespace] {
            let all = ObjectName {
                namespace: namespace.to_owned(),
                name: String::new(),
            };
            let key = (&kind.name, namespace);
            let is_allowed = match answers.get(&key) {
                Some(known) => *known,
                None => cluster.may_change(kind, &all).await.is_ok(),
            };
            answers.insert(key, is_allowed);
            if is_allowed {
                continue 'objects;
            }
        }
        cluster.may_change(kind, name).await?;
    }
    Ok(())
}
