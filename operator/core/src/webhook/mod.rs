//! Where a conversion webhook puts values and owners, as dry runs show it. `docs/webhooks.md` has
//! the method. The functions here are given one that sends a dry run, and do no I/O of their own.

pub mod owners;
mod values;

pub use self::values::{Conversion, Trip, ValueCheck, ValueRules};
