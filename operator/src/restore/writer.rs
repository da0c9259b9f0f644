//! The writes that put one object back: its values, its status, and then its entries.
//!
//! The first makes restow the owner of what it changes. It carries the saved entries and a record
//! of them, so any later run can give the fields back if restow is killed before the last.

use json_patch::{
    PatchOperation,
    jsonptr::{Pointer, PointerBuf},
};
use serde_json::{Value, json};

use super::object::blocked;
use crate::{
    assess::Interruption,
    cluster::{Cluster, Failure, Listable, Persistence},
    fields::patch,
    plan::{
        Endpoint, Entry, ObjectMetadata, ObjectName, REPAIR_MANAGER, RestoreFinding,
        entries_for_repair, entries_of_others, has_temporary, permanent_entries,
        restore_after_race,
    },
};

const CONFLICT_TRIES: usize = 8;
const RESOURCE_VERSION: &Pointer = Pointer::from_static("/metadata/resourceVersion");
const ENTRIES: &Pointer = Pointer::from_static("/metadata/managedFields");
const STATUS: &Pointer = Pointer::from_static("/status");

pub struct Write<'a> {
    pub cluster: &'a Cluster,
    pub kind: Listable,
    pub name: &'a ObjectName,
    /// `None` if the object must be created.
    pub now: Option<Value>,
    pub content: Value,
    pub entries: Vec<Entry>,
    /// Through the subresource.
    pub writes_status: bool,
    /// restow's writes never touch the status of a built-in kind, so none needs to be put back.
    pub keeps_status: bool,
}

/// The object as a write has left it.
struct Reply {
    metadata: ObjectMetadata,
    content: Value,
}

impl Reply {
    fn parse(json: &[u8]) -> Result<Self, Failure> {
        Ok(Self {
            metadata: ObjectMetadata::parse(json)?,
            content: serde_json::from_slice(json)?,
        })
    }
}

impl Write<'_> {
    /// The object as it would read afterwards.
    pub async fn dry_run(&self) -> Result<Value, Interruption> {
        let mut reply = self.write_values(Persistence::DryRun).await?;
        let has_record = reply
            .metadata
            .entries
            .iter()
            .any(|entry| entry.manager == REPAIR_MANAGER);
        if !self.entries.is_empty() && !has_record {
            return Err(blocked(RestoreFinding::WouldLoseEntries));
        }
        reply.content["status"] = match &self.now {
            Some(now) if self.needs_status(now) => self
                .write_status(self.cluster, now, Persistence::DryRun)
                .await?
                .content["status"]
                .take(),
            // There is nothing yet to try a status on.
            _ if self.writes_status || self.keeps_status => self.content["status"].clone(),
            _ => reply.content["status"].take(),
        };
        Ok(reply.content)
    }

    pub async fn send(&self) -> Result<(), Interruption> {
        let mut written = self.write_values(Persistence::Store).await?;
        let (cluster, mut has_status) = (self.cluster.unstoppable(), true);
        if self.needs_status(&written.content) {
            // After a conflict, the status is someone else's newer one.
            match self
                .write_status(&cluster, &written.content, Persistence::Store)
                .await
            {
                Ok(reply) => written = reply,
                Err(_) => has_status = false,
            }
        }
        match self.write_entries(&cluster, &written.metadata).await {
            Ok(true) if has_status => Ok(()),
            _ => Err(blocked(RestoreFinding::Unfinished)),
        }
    }

    fn needs_status(&self, now: &Value) -> bool {
        self.writes_status && now["status"] != self.content["status"]
    }

    async fn write_values(&self, persistence: Persistence) -> Result<Reply, Failure> {
        let mut content = self.content.clone();
        content["metadata"]["managedFields"] = match self.entries[..] {
            [] => json!([{}]),
            _ => json!(entries_for_repair(
                &self.entries,
                &[],
                &self.kind.api_version
            )),
        };
        let Some(now) = &self.now else {
            if let Some(metadata) = content["metadata"].as_object_mut() {
                let of_server = [
                    "uid",
                    "resourceVersion",
                    "generation",
                    "creationTimestamp",
                    "deletionTimestamp",
                    "deletionGracePeriodSeconds",
                ];
                metadata.retain(|key, _| !of_server.contains(&key.as_str()));
            }
            return Reply::parse(
                &self
                    .cluster
                    .create_object(&self.kind, self.name, &content, persistence)
                    .await?,
            );
        };
        // The metadata holds the resourceVersion that was read, which guards the write.
        let fields = |object: &Value| object.as_object().cloned().unwrap_or_default();
        let gone = fields(now)
            .into_iter()
            .filter(|(key, _)| content.get(key).is_none());
        let operations = gone
            .map(|(key, _)| patch::remove(&PointerBuf::from_tokens([key])))
            .chain(
                fields(&content)
                    .into_iter()
                    .map(|(key, value)| patch::add(&PointerBuf::from_tokens([key]), value)),
            );
        self.patch(
            self.cluster,
            operations.collect(),
            Endpoint::Main,
            persistence,
        )
        .await
    }

    async fn write_status(
        &self,
        cluster: &Cluster,
        now: &Value,
        persistence: Persistence,
    ) -> Result<Reply, Failure> {
        let guard = patch::replace(RESOURCE_VERSION, now["metadata"]["resourceVersion"].clone());
        let status = match self.content.get("status") {
            Some(status) => patch::add(STATUS, status.clone()),
            None => patch::remove(STATUS),
        };
        self.patch(cluster, vec![guard, status], Endpoint::Status, persistence)
            .await
    }

    /// Gives whether they are right afterwards. What someone has written meanwhile stays theirs.
    async fn write_entries(
        &self,
        cluster: &Cluster,
        written: &ObjectMetadata,
    ) -> Result<bool, Failure> {
        let (mut now, mut entries) = (written.clone(), self.entries.clone());
        for _ in 0..CONFLICT_TRIES {
            let sent = if entries.is_empty() {
                json!([{}])
            } else {
                json!(entries)
            };
            let operations = vec![
                patch::replace(RESOURCE_VERSION, json!(now.resource_version)),
                patch::add(ENTRIES, sent),
            ];
            match self
                .patch(cluster, operations, Endpoint::Main, Persistence::Store)
                .await
            {
                Ok(reply) => {
                    let after = &reply.metadata.entries;
                    return Ok(!has_temporary(after) && permanent_entries(after) == entries);
                }
                Err(Failure::Conflict(_) | Failure::Unconfirmed(_)) => {
                    now = ObjectMetadata::parse(&cluster.get_object(&self.kind, self.name).await?)?;
                    let [then, current] =
                        [written, &now].map(|object| entries_of_others(&object.entries));
                    entries = restore_after_race(&self.entries, &then, &current);
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(false)
    }

    async fn patch(
        &self,
        cluster: &Cluster,
        operations: Vec<PatchOperation>,
        endpoint: Endpoint,
        persistence: Persistence,
    ) -> Result<Reply, Failure> {
        Reply::parse(
            &cluster
                .patch_object(&self.kind, self.name, operations, endpoint, persistence)
                .await?,
        )
    }
}
