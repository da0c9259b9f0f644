//! CRDs, objects and their managedFields entries, and what a CRD's versions make due.

mod crd;
pub(crate) mod entry;
pub mod marks;
mod object;
pub(crate) mod options;
mod resource;
pub mod selection;
mod stored_versions;
pub(crate) mod temporary;
mod version_plan;

pub use self::{
    crd::{Crd, CrdHead},
    entry::{Entry, Managers, OWN_MANAGER, owned_by},
    marks::{MOVE_VERSION, REHEARSAL_NAME},
    object::{ObjectMetadata, ObjectName, VersionPair, View, WholeObject},
    options::{Mode, Options, parse_duration, parse_version, parse_version_name},
    resource::{Endpoint, Origin, Resource, Version, split_api_version},
    stored_versions::{StoredVersions, UnprovenTrim},
    temporary::{
        REPAIR_MANAGER, ROUND_TRIP_MANAGER, entries_for_repair, has_moved, has_temporary,
        mark_of_move, permanent_entries,
    },
    version_plan::{ClientRisk, Coverage, VersionPlan},
};
