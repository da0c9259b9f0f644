//! The steps that an upgrade and a repair share.

mod removal;
mod unserved;
mod whole_backup;

pub use self::{
    removal::{Closed, Verified, Wait},
    whole_backup::save_all,
};
