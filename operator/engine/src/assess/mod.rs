//! Lists a page, plans each object, and gets the server's answer to what a plan needs to know.

mod answers;
mod each_object;
mod pages;
mod webhook;

pub use answers::{AssessedObject, Assessor, Interruption};
pub use pages::{Page, Pager, list_finding};
