//! Sends the dry runs that show what a conversion webhook does to an object.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use json_patch::PatchOperation;
use restow_core::{
    findings::ServerMessage,
    model::{Endpoint, ObjectMetadata, REHEARSAL_NAME, VersionPair, View, owned_by},
    webhook::{
        Conversion, Trip, ValueCheck,
        owners::{Answer, Mapping, MappingError, ObjectPaths, Probe},
    },
};
use serde_json::Value;

use super::{AssessedObject, Assessor, Interruption};
use crate::cluster::{Detail, Failure};

/// A conversion that fails in a write still answers 200, so the client does not retry it.
const FAILED_PROBE_TRIES: usize = 3;

fn shared<K: Ord + Clone, V: Default>(all: &RefCell<BTreeMap<K, Rc<V>>>, key: &K) -> Rc<V> {
    all.borrow_mut().entry(key.clone()).or_default().clone()
}

/// A rehearsal through a version that refuses clients has another.
pub fn with_own_generate_name(mut reply: Value, content: Option<&Value>) -> Value {
    let own = content.and_then(|content| content["metadata"].get("generateName"));
    if let Some(Value::Object(metadata)) = reply.get_mut("metadata")
        && metadata
            .get("generateName")
            .is_some_and(|name| name == REHEARSAL_NAME)
    {
        metadata.remove("generateName");
        metadata.extend(own.map(|name| ("generateName".to_owned(), name.clone())));
    }
    reply
}

/// Whether this is the server's answer to a rehearsal, and no failure to give one. Webhooks refuse a
/// changed value that they cannot parse.
pub fn is_refusal(failure: &Failure, is_changed: bool) -> bool {
    match failure {
        Failure::Invalid(_) | Failure::Denied(..) => true,
        Failure::ConversionRefused(_) | Failure::Internal(..) => is_changed,
        _ => false,
    }
}

impl From<MappingError> for Interruption {
    fn from(error: MappingError) -> Self {
        match error {
            MappingError::UnreliableWebhook => {
                Self::Failed(Failure::ConversionRefused(ServerMessage::None))
            }
            MappingError::Stale => Self::Stale,
        }
    }
}

impl Assessor<'_> {
    pub(super) async fn check_values(
        &self,
        AssessedObject {
            object, evidence, ..
        }: &AssessedObject<'_>,
        pair: &VersionPair,
    ) -> Result<ValueCheck, Interruption> {
        let resource = &self.plan.resource;
        let content = |version: &str| evidence.views.get(version).map(|view| &view.content);
        let rehearse = async |change: Option<PatchOperation>, endpoint| {
            let is_changed = change.is_some();
            match self
                .objects
                .rehearse(&pair.from, object, change, endpoint)
                .await
            {
                Ok(reply) => {
                    let reply = serde_json::from_slice(&reply)?;
                    Ok(Ok(with_own_generate_name(reply, content(&pair.from))))
                }
                Err(failure) if is_refusal(&failure, is_changed) => {
                    Ok(Err(failure.finding_for(resource, &pair.from)))
                }
                Err(failure) => Err(Interruption::from(failure)),
            }
        };
        let conversion = Conversion {
            from: resource.version(&pair.from).ok_or(Interruption::Stale)?,
            to: resource.version(&pair.to).ok_or(Interruption::Stale)?,
            content: content(&pair.from).ok_or(Interruption::Stale)?,
            converted: content(&pair.to),
            owned: &owned_by(&object.entries),
            trip: Trip::ToStorage,
        };
        conversion
            .check(&shared(&self.rules.values, pair), rehearse)
            .await
    }

    pub(super) async fn map(
        &self,
        AssessedObject {
            object, evidence, ..
        }: &AssessedObject<'_>,
        version: &String,
    ) -> Result<Mapping, Interruption> {
        let target = &self.plan.target;
        let content = |version: &str| evidence.views.get(version).map(|view| &view.content);
        let in_target = content(target).ok_or(Interruption::Stale)?;
        let paths = ObjectPaths::new(
            self.plan,
            version,
            &object.entries,
            in_target,
            content(version),
        );
        let read_if_changed = async || {
            let json = self
                .objects
                .get(target, &object.name(), Detail::Content)
                .await?;
            let now = ObjectMetadata::parse(&json)?;
            if now.resource_version == object.resource_version {
                return Ok(None);
            }
            Ok(Some((now.entries, View::parse(&json)?.content)))
        };
        let ask = async |probe| Ok(self.probe(object, probe).await?);
        shared(&self.rules.owners, version)
            .map(&paths, ask, read_if_changed)
            .await
    }

    async fn probe(&self, object: &ObjectMetadata, probe: Probe) -> Result<Answer, Failure> {
        let answer = match probe {
            Probe::Apply { content, endpoint } => {
                match self
                    .objects
                    .dry_run_apply(&self.plan.target, object, &content, endpoint)
                    .await
                {
                    Err(Failure::Conflict(conflicts)) if !conflicts.is_empty() => {
                        Ok(Answer::Conflicts(conflicts))
                    }
                    // Conflicts are found first, so these mean that there was none.
                    Ok(())
                    | Err(Failure::Invalid(_) | Failure::Denied(..) | Failure::AdmissionDown(..)) => {
                        Ok(Answer::Conflicts(Vec::new()))
                    }
                    Err(failure) => Err(failure),
                }
            }
            Probe::Patch {
                operations,
                endpoint,
            } => self.probe_by_patch(object, &operations, endpoint).await,
        };
        match answer {
            Err(Failure::ConversionRefused(_) | Failure::Internal(..)) => Ok(Answer::Unconvertible),
            answer => answer,
        }
    }

    async fn probe_by_patch(
        &self,
        object: &ObjectMetadata,
        operations: &[PatchOperation],
        endpoint: Endpoint,
    ) -> Result<Answer, Failure> {
        let (target, name) = (&self.plan.target, object.name());
        for _ in 0..FAILED_PROBE_TRIES {
            let reply = match self
                .objects
                .dry_run_probe(target, &name, operations.to_vec(), endpoint)
                .await
            {
                Err(Failure::Invalid(_) | Failure::Denied(..)) => return Ok(Answer::Invalid),
                reply => ObjectMetadata::parse(&reply?)?,
            };
            match Answer::to_patch(&object.entries, reply.entries, endpoint) {
                Answer::Unconvertible => {}
                answer => return Ok(answer),
            }
        }
        Ok(Answer::Unconvertible)
    }
}
