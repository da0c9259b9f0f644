//! The probes of one site, in ever more roundabout ways until one gets an answer.

use std::collections::BTreeSet;

use restow_fields::{Path, SiteKind};
use serde_json::Value;

use super::{
    Answer, Basis, MappingError, Placement, Probe, mapper::Mapper, prober::Effort,
    rules::Prediction,
};

impl<E: From<MappingError>, A: AsyncFn(Probe) -> Result<Answer, E>> Mapper<'_, A> {
    pub(super) async fn ask(&mut self, index: usize) -> Result<(), E> {
        let (object, site) = (self.object, &self.object.sites[index]);
        let mut placement = match site.kind {
            SiteKind::Scalar => self.change_or_borrow(index).await?,
            _ => Placement::new(BTreeSet::new(), Basis::NoAnswer),
        };
        if placement.sources.is_empty()
            && site.kind == SiteKind::Scalar
            && let Some(sources) = self.change_with_siblings(index, placement.basis).await?
        {
            placement = Placement::new(sources, Basis::Conflicts);
        }
        // Changing what the old version uses as a key removes one item and adds another, with no
        // conflict.
        let is_old_key = || {
            let owned = object.owned.members();
            owned.iter().any(|path| object.names(path, site.value))
        };
        let claimable = match placement.basis {
            Basis::NoAnswer => Some(object.needed.clone()),
            _ => (placement.sources.is_empty() && is_old_key()).then(BTreeSet::new),
        };
        if let Some(claimable) = claimable
            && let Some(sources) = self.prober.remove(index, &claimable).await?
            && (!sources.is_empty() || placement.basis == Basis::NoAnswer)
        {
            placement = Placement::new(sources, Basis::Inference);
        }
        self.learn(index, placement);
        Ok(())
    }

    /// A webhook that refuses every value made up for a site may take one that another object has.
    async fn change_or_borrow(&mut self, index: usize) -> Result<Placement, E> {
        let placement = self.prober.change(index, Effort::UntilConflict).await?;
        if placement.basis == Basis::NoAnswer && !self.object.sites[index].is_switch() {
            for value in self.alternatives(index) {
                if let Some(sources) = self.prober.apply(&vec![(index, value)]).await? {
                    return Ok(Placement::new(sources, Basis::Conflicts));
                }
            }
        }
        Ok(placement)
    }

    /// Other valid values for a site: the members of its enum, or those of other objects.
    fn alternatives(&self, index: usize) -> Vec<Value> {
        let site = &self.object.sites[index];
        let mut values = match (site.value, &site.schema.choices[..]) {
            (Value::Bool(flag), _) => vec![Value::Bool(!flag)],
            (_, []) => self
                .knowledge
                .borrow()
                .values
                .of(self.object.patterns[index]),
            (_, choices) => choices.to_vec(),
        };
        values.retain(|value| value != site.value);
        values
    }

    /// Changes a site that shows no source together with the siblings that show none either.
    async fn change_with_siblings(
        &mut self,
        index: usize,
        basis: Basis,
    ) -> Result<Option<BTreeSet<Path>>, E> {
        let sites = &self.object.sites;
        let may_be_paired = |index: usize, basis| {
            basis == Basis::NoAnswer || !sites[index].schema.choices.is_empty()
        };
        if !may_be_paired(index, basis) {
            return Ok(None);
        }
        let parent = |index: usize| sites[index].pointer.parent();
        let is_sibling = |other: &usize| {
            *other != index
                && sites[*other].kind == SiteKind::Scalar
                && parent(*other) == parent(index)
        };
        let mut group = vec![(index, self.alternatives(index))];
        for sibling in (0..sites.len()).filter(is_sibling) {
            let changes_alone = match self.predict(sibling) {
                Prediction::Placed(placed) => {
                    !placed.sources.is_empty() && placed.variation.is_some()
                }
                Prediction::Unknown | Prediction::Ambiguous => false,
            };
            if changes_alone || !may_be_paired(sibling, basis) {
                continue;
            }
            let alone = self.prober.change(sibling, Effort::UntilConflict).await?;
            if alone.sources.is_empty() && may_be_paired(sibling, alone.basis) {
                group.push((sibling, self.alternatives(sibling)));
            }
        }
        let mut found = self.prober.change_together(&group).await?;
        let own = found.remove(&index);
        for (sibling, sources) in found {
            self.learn(sibling, Placement::new(sources, Basis::Conflicts));
        }
        Ok(own)
    }
}
