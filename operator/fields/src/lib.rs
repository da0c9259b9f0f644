//! FieldsV1 sets, and values walked by their schema. No I/O.

mod carry;
mod changes;
mod difference;
mod display;
mod extract;
mod indexed;
mod leaf;
mod locate;
mod openapi;
pub mod patch;
mod path;
mod pattern;
mod pruning;
mod schema;
mod server_path;
mod set;
mod site;
mod spelling;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod values;
mod variation;

pub use carry::{Carry, NeedsContent, collapse};
pub use changes::{Change, ChangeKind, changes};
pub use difference::Difference;
pub use display::{ValuePath, display_path, display_path_between, printable};
pub use extract::extract;
pub use indexed::Indexed;
pub use leaf::{Leaf, LeafKind, leaves_not_in};
pub use locate::{locate, owned_path};
pub use openapi::OpenApi;
pub use path::{Path, Step, is_in_status, is_metadata};
pub use pattern::{Pattern, digest};
pub use pruning::{coerced, pruned, without_unknown};
pub use schema::{BORROWED, RawSchema, Schema};
pub use server_path::{find_printed, unquote};
pub use set::FieldSet;
pub use site::{Site, SiteKind, sites};
pub use spelling::{encodes, is_respelled, same_meaning};
pub use values::{
    children, drop_nulls, holds_default, is_empty, is_zero, misses_defaults, missing_required,
    mistyped, with_defaults,
};
pub use variation::Variation;
