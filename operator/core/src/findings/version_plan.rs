//! What is wrong with a CRD's versions and the user's options, before any object is looked at.

use super::Finding;
use crate::model::VersionPlan;

impl VersionPlan {
    /// What stops a sweep before it starts.
    pub fn obstacle(&self) -> Option<Finding> {
        let retired = |version: &str| self.options.retire.get(version).cloned();
        if self.resource.is_moving() {
            let can_go_back = self
                .resource
                .versions
                .iter()
                .any(|version| version.is_closed);
            Some(super::MoveFinding::Unfinished { can_go_back }.into())
        } else if let Some(version) = retired(self.resource.storage()) {
            Some(Finding::RetiringStorageVersion { version })
        } else if let Some(version) = retired(&self.target) {
            Some(Finding::RetiringTargetVersion { version })
        } else {
            (!self.resource.serves(&self.target)).then_some(Finding::NothingServed)
        }
    }

    /// A notice for each retired version that the CRD lacks. It may be a typing mistake, or removed
    /// already.
    pub fn unknown_versions(&self) -> impl Iterator<Item = Finding> {
        let unknown = self
            .options
            .retire
            .iter()
            .filter(|name| self.resource.version(name).is_none());
        unknown.map(|name| Finding::NoSuchVersion {
            version: name.clone(),
        })
    }

    /// A notice if versions are in doubt, since restow did not make the trim that took them away.
    pub fn unproven_trim(&self) -> Option<Finding> {
        let versions = Vec::from_iter(self.stored.in_doubt(&self.resource).map(str::to_owned));
        let trim = self
            .stored
            .unproven
            .as_ref()
            .filter(|_| !versions.is_empty())?;
        Some(Finding::UnprovenTrim {
            versions,
            managers: trim.managers.clone(),
        })
    }
}
