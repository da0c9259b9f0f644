//! A real control plane as a library, and what scenarios need to tell their story on it.
//!
//! Helpers panic when their set-up fails, as a test would.

mod encrypted;
pub mod generated;
pub mod helm;
mod issuer;
mod kind;
mod kms;
mod newer_server;
mod operator;
mod plane;
mod proxy;
pub mod reshape;
mod restow;
pub mod schema;
mod turnstile;
mod wait;
mod webhook;

pub use encrypted::Encrypted;
pub use issuer::Issuer;
pub use kind::{Definition, Kind, Owners};
pub use kms::KmsPlugin;
pub use newer_server::NewerServer;
pub use operator::{Operator, condition};
pub use plane::{
    Api, ControlPlane, Exclusive, LateServer, Process, Reply, Request, Setup, User, assets,
    free_port,
};
pub use proxy::{Fate, Proxy};
pub use restow::{Outcome, Restow, Running, strings};
pub use turnstile::Turnstile;
pub use wait::{eventually, until};
pub use webhook::{Admission, Webhook};

pub fn repository() -> &'static std::path::Path {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("the workspace")
}

/// Runs the webhooks and proxies, so that scenarios themselves can block.
static RUNTIME: std::sync::LazyLock<tokio::runtime::Runtime> =
    std::sync::LazyLock::new(|| tokio::runtime::Runtime::new().expect("a runtime"));
