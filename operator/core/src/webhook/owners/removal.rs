//! Probes by patch, for what cannot be changed in place: removals never conflict.

use std::collections::BTreeSet;

use json_patch::{PatchOperation, jsonptr::Pointer};
use restow_fields::{Path, Site, SiteKind, Step, Variation, is_metadata, patch};
use serde_json::Value;

use super::{Answer, Probe, paths::is_variable, prober::Prober};
use crate::model::Endpoint;

/// Validation can refuse a second change, so a few are tried.
const SECOND_CHANGES: usize = 6;

impl<E, A: AsyncFn(Probe) -> Result<Answer, E>> Prober<'_, A> {
    /// Those of the `claimable` paths that the entries lose when the site is taken away. `None` if
    /// no patch got an answer.
    pub async fn remove(
        &mut self,
        index: usize,
        claimable: &BTreeSet<Path>,
    ) -> Result<Option<BTreeSet<Path>>, E> {
        let (object, site) = (self.object, &self.object.sites[index]);
        if !self.released.contains_key(&index) {
            let released = self.release(site).await?;
            self.released.insert(index, released);
        }
        let Some(Some(released)) = self.released.get(&index) else {
            return Ok(None);
        };
        let keys = released
            .iter()
            .filter(|path| object.names(path, site.value));
        let keys = BTreeSet::from_iter(keys.cloned());
        if site.kind == SiteKind::Scalar && !keys.is_empty() {
            return Ok(Some(keys));
        }
        let is_outermost_item = |path: &Path| {
            let is_item = |length: usize| {
                is_variable(object.old, &path[..length]) && released.contains(&path[..length])
            };
            site.path.last().is_some_and(Step::is_item)
                && is_item(path.len())
                && !(1..path.len()).any(is_item)
        };
        let fits = |path: &Path| {
            claimable.contains(path) && (!is_metadata(path) || site.kind != SiteKind::Item)
        };
        let claimed = released
            .iter()
            .filter(|path| fits(path) || is_outermost_item(path));
        Ok(Some(claimed.cloned().collect()))
    }

    async fn release(&mut self, site: &Site<'_>) -> Result<Option<BTreeSet<Path>>, E> {
        let endpoint = self.object.endpoint_for(site);
        if !self.baselines.contains_key(&endpoint)
            && let Some(baseline) = self.patch(None, endpoint).await?
        {
            self.baselines.insert(endpoint, baseline);
        }
        let mut answer = None;
        for operation in operations(site) {
            if let Some(released) = self.patch(Some(operation), endpoint).await? {
                let released = match self.baselines.get(&endpoint) {
                    Some(baseline) => &released - baseline,
                    None => released,
                };
                // A removed scalar may be missed where a changed one was not, as when zero is
                // omitted.
                if !released.is_empty() || site.kind != SiteKind::Scalar {
                    return Ok(Some(released));
                }
                answer = Some(released);
            }
        }
        Ok(answer)
    }

    /// The old paths that a patch releases. `None` if it got no answer.
    async fn patch(
        &mut self,
        operation: Option<PatchOperation>,
        endpoint: Endpoint,
    ) -> Result<Option<BTreeSet<Path>>, E> {
        match self
            .send(Vec::from_iter(operation.clone()), endpoint)
            .await?
        {
            Answer::Entries(entries) => return Ok(Some(self.object.released(&entries))),
            Answer::Invalid => return Ok(None),
            Answer::Unchanged => {
                if let Some(released) = self.patch_with_second_change(operation).await? {
                    return Ok(Some(released));
                }
            }
            Answer::Conflicts(_) | Answer::Unconvertible => {}
        }
        self.saw_failure = true;
        Ok(None)
    }

    /// Tells a patch of `/status` that moved no path from one whose conversion failed. It is sent
    /// together with a change that makes the prober an owner, which shows in any reply that counts.
    async fn patch_with_second_change(
        &self,
        operation: Option<PatchOperation>,
    ) -> Result<Option<BTreeSet<Path>>, E> {
        let is_untouched = |site: &&Site| {
            operation
                .as_ref()
                .is_none_or(|operation| !site.pointer.starts_with(operation.path()))
        };
        let is_status_scalar = |site: &&Site| {
            site.kind == SiteKind::Scalar && self.object.endpoint_for(site) == Endpoint::Status
        };
        let others = self
            .object
            .sites
            .iter()
            .filter(is_status_scalar)
            .filter(is_untouched);
        let second_changes = others.flat_map(|site| {
            let variations = Variation::all(site.value, site.schema).into_iter().take(2);
            variations.map(|(_, changed)| patch::replace(&site.pointer, changed))
        });
        for second in second_changes.take(SECOND_CHANGES) {
            let Answer::Entries(alone) = self.send(vec![second.clone()], Endpoint::Status).await?
            else {
                continue;
            };
            // It comes first, since a removal shifts the indexes of a list.
            let both = [second].into_iter().chain(operation.clone()).collect();
            if let Answer::Entries(together) = self.send(both, Endpoint::Status).await? {
                return Ok(Some(
                    &self.object.released(&together) - &self.object.released(&alone),
                ));
            }
        }
        Ok(None)
    }

    async fn send(&self, operations: Vec<PatchOperation>, endpoint: Endpoint) -> Result<Answer, E> {
        (self.ask)(self.object.patch_probe(operations, endpoint)).await
    }
}

/// Patches that take a site away, in the order to try them. Where validation forbids removing an
/// item, changing its key takes it away as well.
fn operations(site: &Site) -> Vec<PatchOperation> {
    let replace = |pointer: &Pointer, value: &Value, schema| -> Vec<_> {
        let variations = Variation::all(value, schema).into_iter().take(3);
        variations
            .map(|(_, changed)| patch::replace(pointer, changed))
            .collect()
    };
    let mut operations = replace(&site.pointer, site.value, site.schema);
    let position = if site.kind == SiteKind::Scalar {
        operations.len().min(1)
    } else {
        0
    };
    operations.insert(position, patch::remove(&site.pointer));
    for (name, key) in site.path.last().map(Step::key_fields).unwrap_or_default() {
        operations.extend(replace(
            &site.pointer.with_trailing_token(&name),
            &key,
            site.schema.child_or_any(&Step::Field(name)),
        ));
    }
    operations
}
