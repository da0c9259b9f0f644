//! Lists a page, plans each object, and gets the server's answer to what a plan needs to know.

mod answers;
mod dead_webhook;
mod each_object;
mod pages;
mod webhook;

pub use answers::{AssessedObject, Assessor, Interruption};
pub use pages::{Page, Pager, list_finding};
pub use webhook::{is_refusal, with_own_generate_name};
