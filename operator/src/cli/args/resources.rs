//! The flags that name resources of any sort.

use std::path::PathBuf;

use clap::Args;
use restow_engine::migration::resources::{
    ResourceName,
    encryption_config::{self, EncryptionConfig},
};

/// The flags that select resources of any sort, in place of CRDs.
#[derive(Args)]
pub struct ResourceArgs {
    /// A resource of any sort, as kubectl names it, or a wildcard such as '*.apps' or '*.*'
    #[arg(
        long = "resource",
        value_name = "NAME",
        value_delimiter = ',',
        value_parser = ResourceName::parse
    )]
    resources: Vec<ResourceName>,
    /// The API servers' EncryptionConfiguration, or - for standard input. It names the resources,
    /// and only with it does restow say anything about keys
    #[arg(long, value_name = "FILE")]
    encryption_config: Option<PathBuf>,
}

impl ResourceArgs {
    pub fn are_given(&self) -> bool {
        !self.resources.is_empty() || self.encryption_config.is_some()
    }

    pub fn read_config(&self) -> Result<Option<EncryptionConfig>, String> {
        let path = self.encryption_config.as_deref();
        path.map(encryption_config::read).transpose()
    }

    pub fn names(&self, config: Option<&EncryptionConfig>) -> Vec<ResourceName> {
        let entries = config.into_iter().flat_map(|config| &config.entries);
        let names = self.resources.iter().chain(entries.map(|(name, _)| name));
        names.cloned().collect()
    }
}
