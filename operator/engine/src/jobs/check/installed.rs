//! All of the cluster's CRDs, as their metadata shows them.

use std::collections::BTreeMap;

use kube::api::{ListParams, ObjectMeta};
use restow_core::model::ObjectName;
use serde::Deserialize;

use crate::cluster::{Cluster, Detail, Failure, Listable};

pub(super) struct Installed {
    pub plural: String,
    pub group: String,
    /// The Helm release that holds it.
    pub holder: Option<ObjectName>,
    /// Helm is told not to delete it.
    pub is_kept: bool,
}

pub(super) async fn installed(cluster: &Cluster) -> Result<BTreeMap<String, Installed>, Failure> {
    #[derive(Deserialize)]
    struct Listed {
        metadata: ObjectMeta,
    }
    let read = |Listed { metadata }| {
        let name = metadata.name.unwrap_or_default();
        let mut annotations = metadata.annotations.unwrap_or_default();
        let mut helm = |key| annotations.remove(&format!("meta.helm.sh/release-{key}"));
        let holder = helm("namespace").zip(helm("name"));
        let (plural, group) = name.split_once('.').unwrap_or_default();
        let crd = Installed {
            plural: plural.to_owned(),
            group: group.to_owned(),
            holder: holder.map(|(namespace, name)| ObjectName { namespace, name }),
            // Helm reads no other spelling on a live object.
            is_kept: annotations
                .get("helm.sh/resource-policy")
                .is_some_and(|it| it == "keep"),
        };
        (name, crd)
    };
    let lister = cluster.lister(
        &Listable::crds(),
        "",
        ListParams::default(),
        Detail::Metadata,
    );
    Ok(lister.collect(read).await?.into_iter().collect())
}
