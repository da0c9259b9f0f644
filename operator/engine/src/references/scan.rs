//! The one pass over the objects of every kind, for the references that any of them can hold.

use std::{cell::RefCell, rc::Rc};

use futures::{StreamExt, stream};
use kube::api::ListParams;
use restow_core::model::{ObjectName, split_api_version};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    AnyObject, CONCURRENCY, Search, Unsearched,
    owners::{Dependents, Metadata},
    patient_with,
    specs::InSpecs,
};
use crate::cluster::{Cluster, Detail, Failure, Listable};

/// The garbage collector leaves them to their own time to live.
const EVENTS: [&str; 2] = ["events", "events.events.k8s.io"];

#[derive(Deserialize)]
struct Listed<'a> {
    metadata: Metadata,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
}

impl Search<'_> {
    pub(super) async fn scan(
        &self,
        cluster: &Cluster,
        kinds: &[Listable],
        unsearched: &mut Unsearched,
    ) -> (Dependents, InSpecs) {
        let found = RefCell::new((Dependents::default(), InSpecs::default()));
        let scan = async |kind: &Listable| -> Result<(), Failure> {
            let cluster = patient_with(cluster, &kind.api_version);
            let lister = cluster.lister(kind, "", ListParams::default(), self.detail_of(kind));
            let (mut lister, kind) = (lister.of_small_objects(), Rc::new(kind.clone()));
            while let Some(items) = lister.next().await? {
                let (dependents, in_specs) = &mut *found.borrow_mut();
                for item in items {
                    let Listed { metadata, spec } = serde_json::from_str(item.get())?;
                    let name = ObjectName {
                        namespace: metadata.namespace.clone(),
                        name: metadata.name.clone(),
                    };
                    let kind = kind.clone();
                    let object = AnyObject { kind, name };
                    dependents.add(self, &object, metadata);
                    in_specs.add(self, &object, spec.map_or("", RawValue::get));
                }
            }
            Ok(())
        };
        let kinds = kinds
            .iter()
            .filter(|kind| !EVENTS.contains(&kind.name.as_str()));
        let results: Vec<_> = stream::iter(kinds)
            .map(async |kind| (kind, scan(kind).await))
            .buffer_unordered(CONCURRENCY)
            .collect()
            .await;
        for (kind, result) in results {
            unsearched.unless_failed(&kind.name, &kind.api_version, result);
        }
        found.into_inner()
    }

    /// The kinds of Kubernetes itself look a reference up by its group and kind.
    fn detail_of(&self, kind: &Listable) -> Detail {
        let (group, _) = split_api_version(&kind.api_version);
        match self.reads_specs && group.contains('.') && !group.ends_with(".k8s.io") {
            true => Detail::Content,
            false => Detail::Metadata,
        }
    }
}
