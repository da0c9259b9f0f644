//! What is known of the versions that a resource's objects are stored in.

use std::time::Duration;

use jiff::Timestamp;

use super::{Managers, Resource};

/// The versions that objects may be stored in, and how far the CRD's list can be trusted.
#[derive(Clone, Debug, Default)]
pub struct StoredVersions {
    /// As in a CRD's `status.storedVersions`.
    pub listed: Vec<String>,
    pub unproven: Option<UnprovenTrim>,
}

/// Someone other than restow has set the list. The server takes any list on trust, so an object may
/// be stored in any version.
#[derive(Clone, Debug)]
pub struct UnprovenTrim {
    /// Empty if nothing shows who it was, or whether it happened.
    pub managers: Managers,
    /// No earlier than the trim, to the second.
    pub time: Option<Timestamp>,
}

impl StoredVersions {
    pub fn lists(&self, version: &str) -> bool {
        self.listed.iter().any(|listed| listed == version)
    }

    /// The versions that an object may be stored in.
    pub fn possible<'a>(&'a self, resource: &'a Resource) -> impl Iterator<Item = &'a str> + Clone {
        self.listed
            .iter()
            .map(String::as_str)
            .chain(self.in_doubt(resource))
    }

    /// The versions that are not listed, though an object may be stored in them.
    pub fn in_doubt<'a>(&'a self, resource: &'a Resource) -> impl Iterator<Item = &'a str> + Clone {
        let names = resource
            .versions
            .iter()
            .map(|version| version.name.as_str());
        names.filter(|name| self.unproven.is_some() && !self.lists(name))
    }

    /// Whether an object may be stored in another version than the storage version.
    pub fn has_old(&self, resource: &Resource) -> bool {
        self.possible(resource)
            .any(|version| version != resource.storage())
    }

    /// Whether an object that was written at this time is stored in a listed version. Since the
    /// trim, the server has listed each storage version, and has stored it once it had settled.
    pub fn is_listed_for(&self, written: Option<Timestamp>, settle: Duration) -> bool {
        let Some(trim) = &self.unproven else {
            return true;
        };
        let settled = trim.time.and_then(|time| time.checked_add(settle).ok());
        written
            .zip(settled)
            .is_some_and(|(written, settled)| written > settled)
    }
}
