//! The steps that an upgrade and a repair share.

mod removal;
mod unserved;
mod webhook;
mod whole_backup;

pub use self::{
    removal::{Closed, Verified, Wait},
    webhook::{WebhookRemoval, webhook_failure},
    whole_backup::save_all,
};
