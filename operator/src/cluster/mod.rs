//! Every request to the API server: deadlines, pacing, retries, and one classifier of the answers.

mod client;
mod crds;
mod discovery;
mod failure;
mod lease;
mod objects;
mod own;
mod pace;
mod transport;
mod validation;

pub use client::{ApiRequest, Cluster, Connection, Observer};
pub use discovery::Listable;
pub use failure::Failure;
pub use objects::{Detail, ListedPage, Objects, Patch};
pub use transport::Source;
