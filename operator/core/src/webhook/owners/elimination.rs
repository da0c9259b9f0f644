//! Places the sites for which no probe got an answer, where only one owner is left for them.

use std::collections::BTreeSet;

use restow_fields::{Path, Site, SiteKind, Step, ValuePath, display_path, is_metadata};

use super::{
    Answer, Basis, MappingError, Placement, Probe,
    mapper::Mapper,
    paths::{innermost_item, is_variable},
};

impl<E: From<MappingError>, A: AsyncFn(Probe) -> Result<Answer, E>> Mapper<'_, A> {
    /// A site that no probe can move keeps the owners of its own path, if nothing else has taken
    /// that. Go's types put an empty struct back, for one, and validation keeps a required item.
    pub(super) fn place_by_name(&mut self) {
        let (object, unplaced) = (self.object, self.unplaced());
        for (index, site) in object.sites.iter().enumerate() {
            let Some(placement) = self.placements.get(&index) else {
                continue;
            };
            let is_fixed = placement.basis == Basis::NoAnswer || site.kind == SiteKind::Bare;
            let is_same = site.kind == SiteKind::Item
                || object.old_content.is_none()
                || object.is_copy(site, site.unit());
            if is_fixed && is_same && placement.sources.is_empty() && unplaced.contains(site.unit())
            {
                let sources = [site.unit().to_vec()].into();
                self.learn(index, Placement::new(sources, Basis::Inference));
            }
        }
    }

    /// Gives the paths whose owners stay in doubt.
    pub(super) fn eliminate(&mut self) -> BTreeSet<String> {
        let object = self.object;
        let mut in_doubt = BTreeSet::new();
        if self.unanswered().next().is_none() {
            return in_doubt;
        }
        self.place_by_name();
        let unplaced = self.unplaced();
        let by_unit = self.sources_by_unit();
        let mut concluded = Vec::new();
        for index in self.unanswered() {
            let site = &object.sites[index];
            let sources = match site.kind {
                _ if by_unit
                    .get(site.unit())
                    .is_some_and(|sources| !sources.is_empty()) =>
                {
                    continue;
                }
                SiteKind::Item | SiteKind::Container => self.old_item_of(site, &unplaced),
                SiteKind::Scalar | SiteKind::Bare => self.only_possible_sources(site, &unplaced),
            };
            match sources {
                Some(sources) => concluded.push((index, Placement::new(sources, Basis::Inference))),
                None => drop(in_doubt.insert(display_path(&site.path, object.target))),
            }
        }
        for (index, placement) in concluded {
            self.learn(index, placement);
        }
        in_doubt
    }

    /// The sources of all that lies below a path.
    fn sources_below(&self, path: &[Step]) -> Vec<&Path> {
        let placements = self.placements.iter();
        let below =
            placements.filter(|(index, _)| self.object.sites[**index].path.starts_with(path));
        below
            .flat_map(|(_, placement)| &placement.sources)
            .collect()
    }

    /// An item that cannot be removed stands for the old item that its fields come from.
    fn old_item_of(&self, site: &Site, unplaced: &BTreeSet<Path>) -> Option<BTreeSet<Path>> {
        let sources = self.sources_below(&site.path);
        let mut old_items = unplaced
            .iter()
            .filter(|path| is_variable(self.object.old, path));
        if sources.is_empty() {
            return old_items.next().is_none().then(BTreeSet::new);
        }
        let holds_all = |item: &&Path| sources.iter().all(|source| source.starts_with(item));
        Some(
            old_items
                .filter(holds_all)
                .max_by_key(|item| item.len())
                .into_iter()
                .cloned()
                .collect(),
        )
    }

    /// `None` if the site could belong to more than one set of owners.
    fn only_possible_sources(
        &self,
        site: &Site,
        unplaced: &BTreeSet<Path>,
    ) -> Option<BTreeSet<Path>> {
        let object = self.object;
        let is_owned_in_target = object.owned_in_target.contains(site.unit());
        let mut left = Vec::from_iter(unplaced.iter().filter(|path| !object.is_container(path)));
        if object.old_content.is_none() {
            // Unread, a path that is left may as well be one whose value is lost.
            let is_empty =
                site.kind == SiteKind::Bare && !site.path.last().is_some_and(Step::is_item);
            return (left.is_empty() && (is_owned_in_target || is_empty)).then(BTreeSet::new);
        }

        // In a list, the site's neighbours show which old item it belongs to.
        let item = innermost_item(object.target, site.unit());
        let neighbour = self
            .sources_below(item)
            .into_iter()
            .next()
            .filter(|_| !item.is_empty());
        let old_item = neighbour.map_or(&[][..], |source| innermost_item(object.old, source));
        left.retain(|path| path.starts_with(old_item) && self.is_kept(path));
        if left.iter().any(|path| object.is_copy(site, path)) {
            left.retain(|path| object.is_copy(site, path));
        } else if is_owned_in_target {
            left.clear();
        }
        let owners = BTreeSet::from_iter(left.iter().map(|path| object.owners_of([*path])));
        let is_clear = match owners.len() {
            0 => is_owned_in_target || !self.may_be_split_off(site),
            count => count == 1,
        };
        is_clear.then(|| left.into_iter().cloned().collect())
    }

    /// Whether an old value has proved to be kept, and so must have a place. Without that, the
    /// object is blocked before its entries are mapped.
    fn is_kept(&self, path: &[Step]) -> bool {
        let object = self.object;
        let as_value = [ValuePath::new(path, object.old, object.old)];
        let (may_go, _) = ValuePath::partition(as_value, &object.plan.options.allow_loss);
        may_go.is_empty() && object.old_value(path).is_some()
    }

    /// Whether some old value is not whole in the site that it feeds, so this one may hold the
    /// rest.
    fn may_be_split_off(&self, site: &Site) -> bool {
        let object = self.object;
        let (mut whole, mut fed) = (BTreeSet::new(), BTreeSet::new());
        for (index, placement) in &self.placements {
            for source in placement
                .sources
                .iter()
                .filter(|path| object.owned.contains(path))
            {
                fed.insert(source);
                whole.extend(
                    object
                        .is_copy(&object.sites[*index], source)
                        .then_some(source),
                );
            }
        }
        let is_text = |path: &Path| {
            object
                .old_value(path)
                .is_some_and(|value| value.is_string())
        };
        let is_near = |path: &Path| path[0] == site.path[0] || is_metadata(path);
        site.kind == SiteKind::Scalar
            && fed
                .difference(&whole)
                .any(|path| is_text(path) && is_near(path))
    }
}
