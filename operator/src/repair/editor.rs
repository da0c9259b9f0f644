//! Changes one field of an object of any kind, and leaves that field with its owners.
//!
//! A write makes the writer the owner of what it changes. So the patch records who owned the field,
//! and a second one gives it back. If restow is killed in between, the next repair sends that.

use std::{collections::BTreeMap, path::Path, rc::Rc};

use json_patch::jsonptr::Pointer;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::{
    cluster::{Cluster, Failure, Listable, Persistence},
    fields::{Change, ChangeKind, Schema, Step, changes, display_path},
    plan::{
        Entry, Finding, Mode, ObjectMetadata, Options, PathList, ReferenceFinding, View,
        entries_for_repair, has_temporary, permanent_entries,
    },
    references::owners::AnyObject,
    sweep::backup,
};

const CONFLICT_TRIES: usize = 8;

pub struct Editor<'a> {
    pub cluster: &'a Cluster,
    mode: Mode,
    backup: Option<&'a Path>,
    /// Each kind with the version to write through, or why it must not be written.
    kinds: Mutex<BTreeMap<String, Result<Rc<Listable>, Finding>>>,
}

enum Interruption {
    Blocked(Finding),
    Failed(Failure),
}

impl<E: Into<Failure>> From<E> for Interruption {
    fn from(failure: E) -> Self {
        Self::Failed(failure.into())
    }
}

fn blocked(finding: ReferenceFinding) -> Interruption {
    Interruption::Blocked(Finding::Reference(finding))
}

impl<'a> Editor<'a> {
    pub fn new(cluster: &'a Cluster, mode: Mode, backup: Option<&'a Path>) -> Self {
        Self {
            cluster,
            mode,
            backup,
            kinds: Mutex::default(),
        }
    }

    /// `edit` gives the merge patch for the object as it is, which must stay within `path`. Gives
    /// whether there was one.
    pub async fn edit(
        &self,
        object: &AnyObject,
        path: &[Step],
        edit: impl Fn(&Value) -> Result<Option<Value>, Finding>,
    ) -> Result<bool, Finding> {
        let object = &AnyObject {
            kind: self.writable(&object.kind).await?,
            name: object.name.clone(),
        };
        let mut may_have_landed = false;
        for _ in 0..CONFLICT_TRIES {
            let failure = match self.attempt(object, path, &edit).await {
                Ok(is_changed) => return Ok(is_changed || may_have_landed),
                Err(Interruption::Blocked(finding)) => return Err(finding),
                Err(Interruption::Failed(failure)) => failure,
            };
            match failure {
                Failure::Conflict(_) => {}
                Failure::Unconfirmed(_) => may_have_landed = true,
                Failure::Deleted => return Ok(false),
                _ if may_have_landed => {
                    return Err(Finding::Reference(ReferenceFinding::RepairUnfinished));
                }
                Failure::Denied(..)
                | Failure::Invalid(_)
                | Failure::TooLarge
                | Failure::NamespaceGone => {
                    let cause = failure.to_string();
                    return Err(Finding::Reference(ReferenceFinding::RepairRefused {
                        cause,
                    }));
                }
                _ => return Err(failure.finding()),
            }
        }
        Err(Finding::Contended)
    }

    async fn attempt(
        &self,
        object: &AnyObject,
        path: &[Step],
        edit: impl Fn(&Value) -> Result<Option<Value>, Finding>,
    ) -> Result<bool, Interruption> {
        let json = self.cluster.get_object(&object.kind, &object.name).await?;
        let (metadata, view) = (ObjectMetadata::parse(&json)?, View::parse(&json)?);
        let Some(mut patch) = edit(&view.content).map_err(Interruption::Blocked)? else {
            self.give_back(object, metadata).await?;
            return Ok(false);
        };
        if metadata.deletion_timestamp.is_some() && metadata.finalizers.is_empty() {
            // It is on its way out, and a write could delete it early.
            return Ok(false);
        }
        let mut expected = view.content.clone();
        json_patch::merge(&mut expected, &patch);
        let entries = permanent_entries(&metadata.entries);
        patch["metadata"]["resourceVersion"] = json!(metadata.resource_version);
        // The server keeps no entries for an object that has none.
        if !entries.is_empty() {
            patch["metadata"]["managedFields"] =
                json!(entries_for_repair(&entries, path, &object.kind.api_version));
        }
        let send = async |persistence| {
            let reply = self
                .cluster
                .merge_into_object(&object.kind, &object.name, &patch, persistence)
                .await?;
            Ok::<_, Failure>((ObjectMetadata::parse(&reply)?, View::parse(&reply)?.content))
        };

        let (foreseen, content) = send(Persistence::DryRun).await?;
        check_values(&expected, &content)?;
        if permanent_entries(&foreseen.entries) != entries {
            return Err(blocked(ReferenceFinding::RepairWouldChangeOwners));
        }
        if self.mode != Mode::Write {
            return Ok(true);
        }
        if let Some(root) = self.backup {
            let version = object
                .kind
                .api_version
                .rsplit('/')
                .next()
                .unwrap_or_default();
            let saved = backup::save(root, &object.kind.name, &metadata, version, &view).await;
            saved.map_err(Interruption::Blocked)?;
        }
        let (written, content) = send(Persistence::Store).await?;
        let is_whole = permanent_entries(&written.entries) == entries;
        self.give_back(object, written).await?;
        check_values(&expected, &content)?;
        if is_whole {
            Ok(true)
        } else {
            Err(blocked(ReferenceFinding::RepairWouldChangeOwners))
        }
    }

    /// No stop cancels this.
    async fn give_back(
        &self,
        object: &AnyObject,
        metadata: ObjectMetadata,
    ) -> Result<(), Interruption> {
        if self.mode != Mode::Write {
            return Ok(());
        }
        match self.send_second_patch(object, metadata).await {
            Ok(true) | Err(Failure::Deleted) => Ok(()),
            Ok(false) | Err(_) => Err(blocked(ReferenceFinding::RepairUnfinished)),
        }
    }

    /// Gives whether the entries are right afterwards.
    async fn send_second_patch(
        &self,
        AnyObject { kind, name }: &AnyObject,
        mut now: ObjectMetadata,
    ) -> Result<bool, Failure> {
        let cluster = self.cluster.unstoppable();
        for _ in 0..CONFLICT_TRIES {
            if !has_temporary(&now.entries) {
                return Ok(true);
            }
            let entries: Vec<Entry> = permanent_entries(&now.entries);
            let patch = json!({
                "metadata": {"resourceVersion": now.resource_version, "managedFields": entries},
            });
            match cluster
                .merge_into_object(kind, name, &patch, Persistence::Store)
                .await
            {
                Ok(reply) => {
                    let after = ObjectMetadata::parse(&reply)?.entries;
                    return Ok(!has_temporary(&after) && permanent_entries(&after) == entries);
                }
                Err(Failure::Conflict(_) | Failure::Unconfirmed(_)) => {
                    now = ObjectMetadata::parse(&cluster.get_object(kind, name).await?)?;
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(false)
    }

    async fn writable(&self, kind: &Rc<Listable>) -> Result<Rc<Listable>, Finding> {
        let mut kinds = self.kinds.lock().await;
        if !kinds.contains_key(&kind.name) {
            kinds.insert(kind.name.clone(), self.choose_version(kind).await);
        }
        kinds[&kind.name].clone()
    }

    /// Any write stores a custom resource anew, and only a migration checks what that loses.
    async fn choose_version(&self, kind: &Rc<Listable>) -> Result<Rc<Listable>, Finding> {
        if !kind.name.contains('.') {
            return Ok(kind.clone());
        }
        let plan = match self.cluster.crd(&kind.name).await {
            Ok((crd, _)) => crd.version_plan(Options::default()),
            Err(Failure::Deleted) => return Ok(kind.clone()),
            Err(failure) => return Err(failure.finding()),
        };
        let (resource, target) = (&plan.resource, plan.target.as_str());
        let can_lose = |from: &str, to: &str| {
            from != to && (resource.webhook.is_some() || plan.has_gaps(from, to))
        };
        if plan
            .possibly_stored()
            .any(|stored| can_lose(stored, target) || can_lose(stored, resource.storage()))
        {
            return Err(Finding::Reference(ReferenceFinding::DependentNotMigrated {
                crd: kind.name.clone(),
            }));
        }
        Ok(Rc::new(Listable {
            api_version: resource.api_version(target),
            ..Listable::clone(kind)
        }))
    }
}

/// Mutators add values and stamp annotations as a matter of course, as they would on any write.
fn check_values(expected: &Value, reply: &Value) -> Result<(), Interruption> {
    let all = changes(expected, reply, Schema::any()).into_iter();
    let annotations = Pointer::from_static("/metadata/annotations");
    let is_stamp = |change: &Change| {
        change.kind == ChangeKind::Altered && change.pointer.starts_with(annotations)
    };
    let losses = all.filter(|change| change.kind != ChangeKind::Added && !is_stamp(change));
    match PathList::unless_empty(losses.map(|change| display_path(&change.path, Schema::any()))) {
        Some(paths) => Err(blocked(ReferenceFinding::RepairWouldChangeValues { paths })),
        None => Ok(()),
    }
}
