//! Reads the live objects that show how the manifests in Helm's records convert.

use std::{cell::RefCell, collections::BTreeMap};

use serde_json::Value;

use crate::{
    assess::Pager,
    cluster::{Cluster, Detail, Failure, Objects},
    fields::Step,
    plan::{
        Destinations, Entry, LiveObject, ManifestConverter, ObjectName, PathList, VersionPlan,
        View, WholeObject, owned_by,
    },
};

/// How many objects of the kind are read for a manifest whose own does not exist, as a hook's.
const MAX_SAMPLES: usize = 100;
const CONFLICT_TRIES: usize = 8;

/// The old version of a manifest, and the name of its object.
pub type Wanted = (String, ObjectName);

/// One revision of an object, through both versions.
struct Views {
    old: Option<View>,
    new: WholeObject,
}

pub struct LiveObjects<'a> {
    objects: Objects<'a>,
    pub plan: &'a VersionPlan,
    /// `None` for one that does not exist.
    views: RefCell<BTreeMap<Wanted, Option<Views>>>,
    /// By the old version.
    known: RefCell<BTreeMap<String, Destinations>>,
}

impl<'a> LiveObjects<'a> {
    pub fn new(cluster: &Cluster, plan: &'a VersionPlan) -> Self {
        Self {
            objects: Objects {
                cluster: cluster.clone(),
                resource: &plan.resource,
            },
            plan,
            views: RefCell::default(),
            known: RefCell::default(),
        }
    }

    /// Fails with the object that must be read first.
    pub fn convert(
        &self,
        manifest: &Value,
        default_namespace: &str,
        is_last_applied: bool,
    ) -> Result<Result<Value, PathList>, Wanted> {
        let resource = &self.plan.resource;
        let text = |pointer| manifest.pointer(pointer).and_then(Value::as_str);
        let from = resource.version_in(text("/apiVersion").unwrap_or_default());
        let (known, nothing) = (self.known.borrow(), Destinations::default());
        let converter = ManifestConverter {
            plan: self.plan,
            from,
            known: known.get(from).unwrap_or(&nothing),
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
        let Some(Views { old, new }) = all.get(&wanted).ok_or(wanted)? else {
            return Ok(converter.convert(manifest, None));
        };
        let of_helm = self
            .in_target(&new.metadata.entries)
            .filter(|entry| is_of_helm(entry));
        let live = LiveObject {
            old: old.as_ref().map(|view| &view.content),
            new: &new.view.content,
            owned: &owned_by(of_helm),
            is_of_manifest: is_last_applied,
        };
        Ok(converter.convert(manifest, Some(&live)))
    }

    pub async fn read(&self, wanted: Vec<Wanted>) -> Result<(), Failure> {
        for (version, name) in wanted {
            if !self.known.borrow().contains_key(&version) {
                let known = self.sample(&version).await?;
                self.known.borrow_mut().insert(version.clone(), known);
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

    async fn sample(&self, version: &str) -> Result<Destinations, Failure> {
        let (plan, mut known, mut count) = (self.plan, Destinations::default(), 0);
        if !plan.resource.can_read(version) {
            return Ok(known);
        }
        let views = vec![plan.target.as_str(), version];
        let mut pager = Pager::new(self.objects.clone(), plan, views, String::new())
            .through_first_version_alone();
        while count < MAX_SAMPLES
            && let Some(page) = pager.next().await?
        {
            count += page.items.len();
            for (name, json) in &page.items {
                let old = page.other_view(&self.objects, version, name).await;
                let old = old.and_then(|json| View::parse(json.get().as_bytes()).ok());
                if let (Some(old), Ok(new)) = (old, WholeObject::parse(json.get().as_bytes()))
                    && old.resource_version() == new.view.resource_version()
                {
                    let owned = owned_by(self.in_target(&new.metadata.entries));
                    let schema = plan.resource.schema(&plan.target);
                    known.add(Destinations::of(
                        &old.content,
                        &new.view.content,
                        schema,
                        &owned,
                    ));
                }
            }
        }
        Ok(known)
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
