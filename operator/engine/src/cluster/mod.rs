//! Every request to the API server: deadlines, pacing, retries, and one classifier of the answers.

mod admission;
mod api_servers;
pub mod backoff;
mod catalog;
mod client;
pub mod conflicts;
mod crds;
mod discovery;
mod failure;
mod kinds;
mod lease;
mod objects;
mod own;
mod pace;
mod requests;
mod rights;
mod scratch;
mod transport;
mod validation;

pub use admission::AdmissionScope;
pub use api_servers::ApiServer;
pub use catalog::STORAGE_VERSIONS_GROUP;
pub use client::{Cluster, Connection, Observer};
pub use failure::Failure;
pub use objects::{Objects, RewritePatch};
pub use requests::{Detail, Listable, ListedPage, Persistence, Verb};
pub use transport::Source;
