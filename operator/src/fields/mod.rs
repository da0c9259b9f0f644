//! FieldsV1 sets, and values walked by their schema. No I/O.

mod carry;
mod difference;
pub mod patch;
mod path;
mod schema;
mod server_path;
mod set;
mod site;
mod spelling;
mod values;
mod variation;

pub use carry::{Carry, NeedsContent, collapse};
pub use difference::Difference;
pub use path::{Path, Step, display_path, locate};
pub use schema::{RawSchema, Schema};
pub use server_path::{find_printed, unquote};
pub use set::FieldSet;
pub use site::{Site, SiteKind, sites};
pub use spelling::same_meaning;
pub use values::{
    Change, ChangeKind, changes, lacking, misses_defaults, missing_required, mistyped,
};
pub use variation::Variation;
