//! No I/O: from a resource's versions to what is due, from an object to a patch, a blocker or a
//! question, and from a sweep's events to a proof.

mod admission;
mod closure;
mod crd;
mod definition;
mod edit;
mod entry;
mod finding;
mod loss;
mod manifest;
pub mod mapping;
mod object;
mod options;
mod plain_write;
mod reply;
mod resource;
mod restore;
mod rewrite;
mod state;
mod stored_versions;
mod temporary;
mod upgrade;
mod values;
mod version_plan;

pub use admission::{Mutation, can_match, has_unexplained_change, removed_values};
pub use closure::Closure;
pub use crd::{Crd, CrdHead};
pub use definition::{Definition, Held, Outline, REHEARSAL_NAME, SpecRevision, drop_descriptions};
pub use edit::{AfterLostEdit, Edit};
pub use entry::{Entry, OWN_MANAGER, owned_by};
pub use finding::{
    ALL_SERVERS, Acceptance, Actor, ClientRisk, EntryFinding, Finding, FindingGroup, FindingGroups,
    FindingKind, Flag, HelmFinding, Invocation, Managers, PathList, PlainWriteFinding,
    PolicyFinding, Reason, ReferenceFinding, Refusal, ReleaseFinding, RemovalFinding,
    ResourceFinding, Restoration, RestoreFinding, Severity, UpgradeFinding, ValueFinding,
    WebhookMessage, Wording, allow_flags, shell_quoted,
};
pub use manifest::{Destinations, LAST_APPLIED, LiveObject, ManifestConverter, Relation};
pub use object::{Evidence, ObjectMetadata, ObjectName, Question, VersionPair, View, WholeObject};
pub use options::{Mode, Options, parse_duration, parse_version, parse_version_name};
pub use plain_write::values_without_place;
pub use reply::{
    EntriesInReply, outgrows_etcd, restore_after_race, shows_lost_entries,
    shows_own_change_of_values,
};
pub use resource::{Endpoint, Origin, Resource, Version};
pub use restore::{NewUids, Revision, SavedAndLive, is_recreated, shows_later_write};
pub use rewrite::{Attempt, Due, ManagerVersions, ObjectPlan, Returned, Rewrite, plan_object};
pub use state::{
    Event, Fingerprint, ListKind, NextStep, Outcome, Proof, RoundScope, SweepState, Writer, Writers,
};
pub use stored_versions::{StoredVersions, UnprovenTrim};
pub use temporary::{
    REPAIR_MANAGER, ensure_write, entries_for_repair, has_temporary, permanent_entries,
};
pub use upgrade::{Comparison, Upgrade, Way};
pub use values::{Conversion, Foresight, ValueCheck, ValueRules};
pub use version_plan::{Coverage, VersionPlan};
