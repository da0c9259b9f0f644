//! Reads the live objects that show how the manifests in Helm's records, or in files, convert.

use std::{cell::RefCell, collections::BTreeMap};

use restow_core::{
    conversion::Conversions,
    findings::PathList,
    manifest::{Destinations, LiveObject, ManifestConverter, Relation},
    model::{Entry, ObjectName, VersionPlan, View, WholeObject, owned_by},
};
use restow_fields::Step;
use serde_json::Value;

use crate::{
    assess::Pager,
    cluster::{Cluster, Detail, Failure, Objects, conflicts::CONFLICT_TRIES},
};

/// How much of the kind is read for a manifest whose own object does not exist, as a hook's.
const MAX_SAMPLE_BYTES: usize = 200_000;

/// The old version of a manifest, and the name of its object.
pub type Wanted = (String, ObjectName);

/// One revision of an object, through both versions.
struct Views {
    old: Option<View>,
    new: WholeObject,
}

/// Converts manifests, and keeps the live objects that it has read for that.
pub struct LiveObjects<'a> {
    objects: Objects<'a>,
    pub plan: &'a VersionPlan,
    pub conversions: Option<&'a Conversions>,
    /// Whether an entry is that of the manifests' client.
    is_own: fn(&Entry) -> bool,
    /// `None` for one that does not exist.
    views: RefCell<BTreeMap<Wanted, Option<Views>>>,
    /// By the old version.
    samples: RefCell<BTreeMap<String, Samples>>,
}

/// The first objects of the kind, and what they show together.
#[derive(Default)]
struct Samples {
    objects: Vec<Views>,
    known: Destinations,
}

impl<'a> LiveObjects<'a> {
    pub fn new(
        cluster: &Cluster,
        plan: &'a VersionPlan,
        conversions: Option<&'a Conversions>,
    ) -> Self {
        Self {
            objects: Objects {
                cluster: cluster.clone(),
                resource: &plan.resource,
            },
            plan,
            conversions,
            is_own: is_of_helm,
            views: RefCell::default(),
            samples: RefCell::default(),
        }
    }

    /// For files, of which nothing says who applies them.
    pub fn of_any_client(cluster: &Cluster, plan: &'a VersionPlan) -> Self {
        let is_own = |entry: &Entry| entry.subresource.is_empty();
        Self {
            is_own,
            ..Self::new(cluster, plan, None)
        }
    }

    pub fn has_found_any(&self) -> bool {
        self.views.borrow().values().any(Option::is_some)
    }

    /// Fails with the object that must be read first.
    pub fn convert(
        &self,
        manifest: &Value,
        default_namespace: &str,
        relation: Relation,
    ) -> Result<Result<Value, PathList>, Wanted> {
        let Some(conversions) = self.conversions else {
            return self.beside_live_objects(manifest, default_namespace, relation);
        };
        let moved = match conversions.moved_manifest(manifest, &[]) {
            Ok(moved) => moved.value(),
            Err(failure) => return Ok(Err(failure.paths())),
        };
        let target = self.plan.resource.api_version(&self.plan.target);
        // Only the release's schema has the new places, where the version stays.
        match moved["apiVersion"] == target {
            true => Ok(Ok(moved)),
            false => self.beside_live_objects(&moved, default_namespace, Relation::Earlier),
        }
    }

    fn beside_live_objects(
        &self,
        manifest: &Value,
        default_namespace: &str,
        relation: Relation,
    ) -> Result<Result<Value, PathList>, Wanted> {
        let resource = &self.plan.resource;
        let text = |pointer| manifest.pointer(pointer).and_then(Value::as_str);
        let from = resource.version_in(text("/apiVersion").unwrap_or_default());
        let (all_samples, none) = (self.samples.borrow(), Samples::default());
        let samples = all_samples.get(from).unwrap_or(&none);
        let converter = ManifestConverter {
            plan: self.plan,
            from,
            known: &samples.known,
        };
        if !converter.needs_live_objects(manifest) {
            return Ok(converter.convert(manifest, None));
        }
        let namespace = text("/metadata/namespace").filter(|name| !name.is_empty());
        let name = ObjectName {
            namespace: namespace.unwrap_or(default_namespace).to_owned(),
            name: text("/metadata/name").unwrap_or_default().to_owned(),
        };
        let (all, wanted) = (self.views.borrow(), (from.to_owned(), name));
        let beside = |Views { old, new }: &Views, relation| {
            let entries = || self.in_target(&new.metadata.entries);
            let is_own = |entry: &&Entry| relation == Relation::Unrelated || (self.is_own)(entry);
            let live = LiveObject {
                old: old.as_ref().map(|view| &view.content),
                new: &new.view.content,
                owned: &owned_by(entries().filter(is_own)),
                owned_by_anyone: &owned_by(entries()),
                relation,
            };
            converter.convert(manifest, Some(&live))
        };
        let converted = match all.get(&wanted).ok_or(wanted)? {
            Some(views) => beside(views, relation),
            None => converter.convert(manifest, None),
        };
        Ok(converted.or_else(|paths| {
            let mut others = samples.objects.iter();
            others
                .find_map(|other| beside(other, Relation::Unrelated).ok())
                .ok_or(paths)
        }))
    }

    /// Whether an object that was read is still to be migrated from this version.
    pub fn has_entries_in(&self, version: &str) -> bool {
        let all = self.views.borrow();
        let mut entries = all
            .values()
            .flatten()
            .flat_map(|it| &it.new.metadata.entries);
        entries.any(|entry| self.plan.version_of(entry) == version)
    }

    pub async fn read(&self, wanted: Vec<Wanted>) -> Result<(), Failure> {
        for (version, name) in wanted {
            if !self.samples.borrow().contains_key(&version) {
                let samples = self.sample(&version).await?;
                self.samples.borrow_mut().insert(version.clone(), samples);
            }
            let views = self.views_of(&version, &name).await?;
            self.views.borrow_mut().insert((version, name), views);
        }
        Ok(())
    }

    async fn views_of(&self, version: &str, name: &ObjectName) -> Result<Option<Views>, Failure> {
        let get = async |version: &str| self.objects.get(version, name, Detail::Content).await;
        let both = async || {
            let new = WholeObject::parse(&get(&self.plan.target).await?)?;
            let old = match self.plan.resource.can_read(version) {
                true => Some(View::parse(&get(version).await?)?),
                false => None,
            };
            Ok(Views { old, new })
        };
        for _ in (0..CONFLICT_TRIES).filter(|_| !name.name.is_empty()) {
            match both().await {
                Ok(views) if views.are_of_one_spec() => return Ok(Some(views)),
                Ok(_) => {}
                Err(Failure::Deleted) => break,
                Err(failure) => return Err(failure),
            }
        }
        Ok(None)
    }

    async fn sample(&self, version: &str) -> Result<Samples, Failure> {
        let (plan, mut samples, mut bytes) = (self.plan, Samples::default(), 0);
        // Without a webhook, no value is anywhere but under its own name.
        if !plan.resource.can_read(version) || plan.resource.webhook.is_none() {
            return Ok(samples);
        }
        let views = vec![plan.target.as_str(), version];
        let mut pager = Pager::new(self.objects.clone(), plan, views, String::new())
            .through_first_version_alone();
        while bytes < MAX_SAMPLE_BYTES
            && let Some(page) = pager.next().await?
        {
            for (name, json) in &page.items {
                bytes += json.get().len();
                let old = page.other_view(&self.objects, version, name).await;
                let old = old.and_then(|json| View::parse(json.get().as_bytes()).ok());
                if let (Some(old), Ok(new)) = (old, WholeObject::parse(json.get().as_bytes()))
                    && old.resource_version() == new.view.resource_version()
                {
                    let owned = owned_by(self.in_target(&new.metadata.entries));
                    let schema = plan.resource.schema(&plan.target);
                    let shown = Destinations::of(&old.content, &new.view.content, schema, &owned);
                    samples.known.add(shown);
                    samples.objects.push(Views {
                        old: Some(old),
                        new,
                    });
                }
            }
        }
        Ok(samples)
    }

    fn in_target<'e>(&self, entries: &'e [Entry]) -> impl Iterator<Item = &'e Entry> {
        let is_in_target = |entry: &&Entry| self.plan.version_of(entry) == self.plan.target;
        entries.iter().filter(is_in_target)
    }
}

impl Views {
    /// A status can be written all the time, and no manifest depends on it.
    fn are_of_one_spec(&self) -> bool {
        let new = &self.new.view.content["metadata"];
        let is_same = |old: &View| {
            ["uid", "generation"].map(|key| old.content["metadata"][key] == new[key]) == [true; 2]
        };
        self.old.as_ref().is_none_or(is_same)
    }
}

/// Flux and Terraform run Helm under their own names. Helm marks all but its hooks.
fn is_of_helm(entry: &Entry) -> bool {
    let mark = ["metadata", "annotations", "meta.helm.sh/release-name"].map(Step::field);
    entry.subresource.is_empty() && (entry.manager == "helm" || entry.fields.contains(&mark))
}
