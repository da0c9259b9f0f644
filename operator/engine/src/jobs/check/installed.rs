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
    let kind = Listable {
        name: "customresourcedefinitions.apiextensions.k8s.io".to_owned(),
        api_version: "apiextensions.k8s.io/v1".to_owned(),
        plural: "customresourcedefinitions".to_owned(),
        kind: "CustomResourceDefinition".to_owned(),
    };
    let mut lister = cluster.lister(&kind, "", ListParams::default(), Detail::Metadata);
    let mut all = BTreeMap::new();
    while let Some(items) = lister.next().await? {
        for item in items {
            let Listed { metadata } = serde_json::from_str(item.get())?;
            let name = metadata.name.unwrap_or_default();
            let mut annotations = metadata.annotations.unwrap_or_default();
            let (plural, group) = name.split_once('.').unwrap_or_default();
            let policy = annotations.remove("helm.sh/resource-policy");
            let namespace = annotations.remove("meta.helm.sh/release-namespace");
            let crd = Installed {
                plural: plural.to_owned(),
                group: group.to_owned(),
                holder: (namespace.zip(annotations.remove("meta.helm.sh/release-name")))
                    .map(|(namespace, name)| ObjectName { namespace, name }),
                // Helm reads no other spelling on a live object.
                is_kept: policy.is_some_and(|policy| policy == "keep"),
            };
            all.insert(name, crd);
        }
    }
    Ok(all)
}
