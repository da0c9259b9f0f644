//! Finds out what has become of the owners that saved objects name.
//!
//! An owner that is created again has a new uid, and the garbage collector deletes a dependent that
//! names the old one. The cluster says which uid that is, so a later run finds it too.

use std::{cell::RefCell, collections::BTreeMap};

use restow_core::{
    findings::{Finding, RestoreFinding},
    model::{ObjectMetadata, ObjectName},
    rewrite::{NewUids, Revision, is_recreated},
};
use serde_json::Value;

use super::files::{Index, Saved};
use crate::{
    cluster::{Cluster, Failure, Listable},
    write::WriteError,
};

/// The name of a kind, and of an object of it.
pub type SavedName = (String, ObjectName);

/// Looks up the owners that saved objects name, each of them once.
pub struct Owners<'a> {
    cluster: &'a Cluster,
    backup: &'a Index,
    /// The objects that are created again if they are gone.
    recreatable: Option<&'a Index>,
    /// Takes any object of an owner's name for that owner.
    overwrites: bool,
    /// By `apiVersion` and kind: how to reach an owner, and whether it has a namespace.
    kinds: RefCell<BTreeMap<[String; 2], (Listable, bool)>>,
    /// By uid.
    known: RefCell<BTreeMap<String, Owner>>,
}

#[derive(Clone)]
enum Owner {
    Lives,
    /// Holds its new uid.
    Recreated(String),
    /// It is gone, and this restore can create it.
    Awaited(SavedName),
    Gone {
        is_saved: bool,
    },
}

/// What one object's owners ask of its restore.
#[derive(Default)]
pub struct OwnersNow {
    pub uids: NewUids,
    /// These must be created first.
    pub awaited: Vec<SavedName>,
}

impl<'a> Owners<'a> {
    pub fn new(
        cluster: &'a Cluster,
        backup: &'a Index,
        recreatable: Option<&'a Index>,
        overwrites: bool,
    ) -> Self {
        Self {
            cluster,
            backup,
            recreatable,
            overwrites,
            kinds: RefCell::default(),
            known: RefCell::default(),
        }
    }

    /// For when owners may have been created.
    pub fn forget(&self) {
        self.known.take();
    }

    /// For an object that is to be created. Fails if the garbage collector would delete it again,
    /// or take a saved owner from it.
    pub async fn of_deleted(&self, saved: &Revision) -> Result<OwnersNow, WriteError> {
        let (mut found, mut has_owner) = (OwnersNow::default(), saved.owners().is_empty());
        for reference in saved.owners() {
            let owner = match self.find(reference, &saved.metadata.name()).await {
                Err(Failure::PathGone) => {
                    let api_version = text(reference, "apiVersion").to_owned();
                    return Err(blocked(RestoreFinding::ReferenceNotServed { api_version }));
                }
                Ok(Owner::Gone { is_saved: true }) => {
                    return Err(blocked(RestoreFinding::OwnerGone));
                }
                owner => owner?,
            };
            has_owner |= !matches!(owner, Owner::Gone { .. });
            found.add(reference, owner);
        }
        match has_owner {
            true => Ok(found),
            false => Err(blocked(RestoreFinding::OwnerGone)),
        }
    }

    /// For an object that has outlived an owner, or has been created again with it.
    pub async fn of_live(&self, saved: &Revision, now: &Revision) -> Result<OwnersNow, Failure> {
        let (mut found, name) = (OwnersNow::default(), saved.metadata.name());
        for reference in saved.owners() {
            let is_named = now.owners().iter().any(|it| it["uid"] == reference["uid"]);
            if is_named && (self.recreatable.is_none() || self.saved(reference, &name).is_none()) {
                continue;
            }
            match self.find(reference, &name).await {
                Err(Failure::PathGone) => {}
                owner => found.add(reference, owner?),
            }
        }
        Ok(found)
    }

    async fn find(&self, reference: &Value, dependent: &ObjectName) -> Result<Owner, Failure> {
        let uid = text(reference, "uid");
        if let Some(known) = self.known.borrow().get(uid) {
            return Ok(known.clone());
        }
        let saved = self.saved(reference, dependent);
        let live = self.read(reference, dependent).await?;
        let is_copy = |live: &ObjectMetadata| {
            self.overwrites || (saved.iter()).any(|(_, saved)| is_recreated(saved, live))
        };
        let is_selected = |(kind, name): &SavedName| {
            let objects = self.recreatable.and_then(|selected| selected.get(kind));
            objects.is_some_and(|objects| objects.contains_key(name))
        };
        let owner = match (&live, &saved) {
            (Some(live), _) if live.uid == uid => Owner::Lives,
            (Some(live), _) if is_copy(live) => Owner::Recreated(live.uid.clone()),
            (None, Some((name, _))) if is_selected(name) => Owner::Awaited(name.clone()),
            _ => Owner::Gone {
                is_saved: saved.is_some(),
            },
        };
        self.known
            .borrow_mut()
            .insert(uid.to_owned(), owner.clone());
        Ok(owner)
    }

    /// `None` if it is gone, or on its way out.
    async fn read(
        &self,
        reference: &Value,
        dependent: &ObjectName,
    ) -> Result<Option<ObjectMetadata>, Failure> {
        let (kind, namespaced) = self.kind_of(reference).await?;
        let name = name_of(reference, dependent, namespaced);
        match self.cluster.get_object(&kind, &name).await {
            Ok(json) => Ok(
                Some(ObjectMetadata::parse(&json)?).filter(|it| it.deletion_timestamp.is_none())
            ),
            Err(Failure::Deleted) => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    async fn kind_of(&self, reference: &Value) -> Result<(Listable, bool), Failure> {
        let key = ["apiVersion", "kind"].map(|key| text(reference, key).to_owned());
        if let Some(known) = self.kinds.borrow().get(&key) {
            return Ok(known.clone());
        }
        let [api_version, kind] = &key;
        let served = match self.cluster.api_resources(api_version).await {
            Err(Failure::Deleted) => Vec::new(),
            served => served?,
        };
        let resource = served.iter().find(|resource| resource.kind == *kind);
        let resource = resource.ok_or(Failure::PathGone)?;
        let listable = Listable {
            api_version: api_version.clone(),
            ..Listable::core(kind, &resource.name)
        };
        let found = (listable, resource.namespaced);
        self.kinds.borrow_mut().insert(key, found.clone());
        Ok(found)
    }

    /// The owner in the backup, whether or not it is selected.
    fn saved(
        &self,
        reference: &Value,
        dependent: &ObjectName,
    ) -> Option<(SavedName, ObjectMetadata)> {
        let names = [true, false].map(|namespaced| name_of(reference, dependent, namespaced));
        self.backup.iter().find_map(|(kind, objects)| {
            let (name, files) = names.iter().find_map(|name| objects.get_key_value(name))?;
            let metadata = Saved::earliest(kind, name, files.iter().collect())
                .ok()??
                .metadata;
            (metadata.uid == text(reference, "uid"))
                .then(|| ((kind.clone(), name.clone()), metadata))
        })
    }
}

impl OwnersNow {
    fn add(&mut self, reference: &Value, owner: Owner) {
        match owner {
            Owner::Recreated(uid) => drop(self.uids.insert(text(reference, "uid").to_owned(), uid)),
            Owner::Awaited(name) => self.awaited.push(name),
            Owner::Lives | Owner::Gone { .. } => {}
        }
    }
}

/// An owner is in the namespace of its dependent, or in none.
fn name_of(reference: &Value, dependent: &ObjectName, namespaced: bool) -> ObjectName {
    ObjectName {
        namespace: if namespaced { &dependent.namespace } else { "" }.to_owned(),
        name: text(reference, "name").to_owned(),
    }
}

fn text<'r>(reference: &'r Value, key: &str) -> &'r str {
    reference[key].as_str().unwrap_or_default()
}

pub fn blocked(finding: RestoreFinding) -> WriteError {
    Finding::from(finding).into()
}
