//! Decides whether one object is put back, and tries that out.

use serde_json::Value;

use super::{
    Restore,
    files::{Saved, kind_of},
    references,
    writer::Write,
};
use crate::{
    assess::Interruption,
    cluster::Failure,
    fields::{ChangeKind, Schema, changes, display_path, pruned},
    plan::{
        Finding, Mode, ObjectMetadata, ObjectName, PathList, Resource, RestoreFinding, Revision,
        SavedAndLive, View, has_temporary, permanent_entries, shows_later_write,
    },
};

const CONFLICT_TRIES: usize = 8;

pub struct ObjectRestore<'a> {
    pub job: &'a Restore<'a>,
    pub kind: &'a str,
    /// `None` for a built-in kind.
    pub resource: Option<&'a Resource>,
    pub name: &'a ObjectName,
    pub saved: &'a Saved,
}

pub fn blocked(finding: RestoreFinding) -> Interruption {
    Interruption::Blocked(finding.into())
}

impl ObjectRestore<'_> {
    /// Gives whether the object differed from its backup. Fails with no finding if it is stopped.
    pub async fn run(&self, mode: Mode) -> Result<bool, Option<Finding>> {
        let mut may_have_landed = false;
        for _ in 0..CONFLICT_TRIES {
            let failure = match self.attempt(mode).await {
                Ok(differs) => return Ok(differs || may_have_landed),
                Err(Interruption::Blocked(finding)) => return Err(Some(finding)),
                Err(Interruption::Stale | Interruption::NeedsDryRun) => continue,
                Err(Interruption::Failed(failure)) => failure,
            };
            match failure {
                Failure::Unconfirmed(_) => may_have_landed = true,
                Failure::Deleted => {}
                Failure::Stopped => return Err(None),
                Failure::Denied(..)
                | Failure::Invalid(_)
                | Failure::TooLarge
                | Failure::NamespaceGone => {
                    return Err(Some(
                        RestoreFinding::Refused {
                            cause: failure.to_string(),
                        }
                        .into(),
                    ));
                }
                _ => return Err(Some(failure.finding())),
            }
        }
        Err(Some(Finding::Contended))
    }

    /// An object that was saved through several versions must be able to hold what each shows. It
    /// is written through the storage version if that is among them, which then shows all.
    async fn attempt(&self, mode: Mode) -> Result<bool, Interruption> {
        let storage = self.resource.map(Resource::storage);
        let mut views = Vec::from_iter(&self.saved.views);
        views.sort_by_key(|(version, _)| Some(version.as_str()) != storage);
        let is_gone = |version: &str| {
            self.resource
                .is_some_and(|resource| !resource.serves(version))
        };
        let mut chosen = None;
        for (version, content) in views {
            if is_gone(version) && chosen.is_some() && self.fits_storage(content) {
                continue;
            }
            let Some(write) = self.plan(version, content).await? else {
                continue;
            };
            let foreseen = write.dry_run().await?;
            let schema = self
                .resource
                .map_or(Schema::any(), |resource| resource.schema(version));
            let lost = changes(&write.content, &foreseen, schema)
                .into_iter()
                .filter(|change| {
                    matches!(change.kind, ChangeKind::Vanished | ChangeKind::Altered)
                        && !change.is_in_metadata()
                });
            if let Some(paths) =
                PathList::unless_empty(lost.map(|change| display_path(&change.path, schema)))
            {
                let version = version.clone();
                return Err(blocked(RestoreFinding::StorageCannotHold {
                    version,
                    paths,
                }));
            }
            chosen.get_or_insert(write);
        }
        match chosen {
            Some(write) if mode == Mode::Write => write.send().await.map(|()| true),
            chosen => Ok(chosen.is_some()),
        }
    }

    /// For a view whose version cannot be asked any more.
    fn fits_storage(&self, content: &Value) -> bool {
        self.resource
            .is_some_and(|resource| pruned(content, resource.schema(resource.storage())).is_empty())
    }

    /// `None` if the object is as this view has it.
    async fn plan(
        &self,
        version: &str,
        content: &Value,
    ) -> Result<Option<Write<'_>>, Interruption> {
        let kind = kind_of(self.kind, content);
        let not_served = || {
            blocked(RestoreFinding::VersionNotServed {
                version: version.to_owned(),
            })
        };
        if self
            .resource
            .is_some_and(|resource| !resource.serves(version))
        {
            return Err(not_served());
        }
        let saved = Revision {
            metadata: &self.saved.metadata,
            content,
        };
        let live = match self.job.cluster.get_object(&kind, self.name).await {
            Ok(json) => Some((ObjectMetadata::parse(&json)?, View::parse(&json)?.content)),
            Err(Failure::Deleted) if self.job.recreates => None,
            Err(Failure::Deleted) => return Err(blocked(RestoreFinding::Deleted)),
            Err(Failure::PathGone) => return Err(not_served()),
            Err(failure) => return Err(failure.into()),
        };
        let now = live
            .as_ref()
            .map_or(saved, |(metadata, content)| Revision { metadata, content });
        let both = SavedAndLive {
            resource: self.resource,
            version,
            saved,
            now,
        };
        let (wanted, entries) = (both.content(), both.entries());
        if live.is_some() {
            let is_half_restored = has_temporary(&now.metadata.entries);
            let has_saved_values = wanted == *now.content;
            if has_saved_values
                && !is_half_restored
                && permanent_entries(&now.metadata.entries) == entries
            {
                return Ok(None);
            }
            if now.metadata.deletion_timestamp.is_some() {
                return Err(blocked(RestoreFinding::BeingDeleted));
            }
            let is_changed = match now.metadata.uid == saved.metadata.uid {
                true => both.is_changed_by_others(),
                false => !is_half_restored || shows_later_write(saved.metadata, now.metadata),
            };
            if is_changed && !self.job.overwrites {
                return Err(blocked(RestoreFinding::Changed));
            }
            if let Some(api_version) =
                references::unserved(self.job.cluster, &wanted, now.content).await?
            {
                return Err(blocked(RestoreFinding::ReferenceNotServed { api_version }));
            }
        }
        let has_status = self
            .resource
            .and_then(|resource| resource.version(version))
            .is_some_and(|version| version.has_status_subresource);
        Ok(Some(Write {
            cluster: self.job.cluster,
            kind,
            name: self.name,
            now: live.map(|(_, content)| content),
            content: wanted,
            entries,
            writes_status: has_status,
            keeps_status: self.resource.is_none(),
        }))
    }
}
