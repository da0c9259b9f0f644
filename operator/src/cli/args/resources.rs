//! The flags that name resources of any sort.

use std::path::PathBuf;

use clap::Args;

use crate::resources::{ResourceName, encryption_config};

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
    /// Take the resources from this EncryptionConfiguration, or - for standard input. Its keys are
    /// not read
    #[arg(long, value_name = "FILE")]
    encryption_config: Option<PathBuf>,
}

impl ResourceArgs {
    pub fn are_given(&self) -> bool {
        !self.resources.is_empty() || self.encryption_config.is_some()
    }

    /// Each with whether the server may lack it. A configuration can name what is not installed.
    pub fn names(&self, ignore_missing: bool) -> Result<Vec<(ResourceName, bool)>, String> {
        let configured = self
            .encryption_config
            .as_deref()
            .map(encryption_config::read)
            .transpose()?;
        let given = self
            .resources
            .iter()
            .map(|name| (name.clone(), ignore_missing));
        Ok(given
            .chain(configured.into_iter().flatten().map(|name| (name, true)))
            .collect())
    }
}
