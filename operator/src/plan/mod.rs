//! From a CRD's versions to what is due, and from an object to a patch, a blocker or a question. No I/O.

mod crd;
mod entry;
mod finding;
mod loss;
pub mod mapping;
mod object;
mod options;
mod rehearsal;
mod reply;
mod rewrite;
mod temporary;
mod upgrade;
mod version_plan;

pub use crd::{Crd, CrdHead, Endpoint, Version};
pub use entry::{Entry, OWN_MANAGER};
pub use finding::{Finding, Reason, allow_flags, shell_quoted};
pub use object::{Evidence, ObjectMetadata, ObjectName, Question, View};
pub use options::{Options, parse_duration, parse_version_name};
pub use rehearsal::{Rehearsal, rehearse};
pub use reply::{Verdict, changed_by_admission, judge, outgrows_etcd, restore_after_race};
pub use rewrite::{Due, ObjectPlan, Rewrite, plan_object};
pub use temporary::permanent_entries;
pub use upgrade::{Comparison, Upgrade};
pub use version_plan::VersionPlan;
