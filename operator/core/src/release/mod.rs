//! An upcoming release: its manifests, what it changes in a CRD, and the edits that lead there.

mod closure;
mod comparison;
mod definition;
pub mod input;
mod keywords;
mod move_plan;
mod plain_write;
pub mod validation;
mod webhook_need;

pub use self::{
    closure::Closure,
    comparison::{Comparison, Upgrade, Way},
    definition::{
        Definition, Held, MoveStage, Outline, SpecRevision, drop_descriptions, united_root,
    },
    move_plan::{MovePlan, MovedObject, overlaid},
    plain_write::values_without_place,
};
