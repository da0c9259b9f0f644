//! The flags that say how objects are rewritten.

use std::{path::Path, time::Duration};

use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use restow_core::{
    findings::{allow_flags, shell_quoted},
    model::{Options, parse_duration, parse_version},
};
use restow_crds::ManagedFields;

use super::{CONCURRENCY, concurrency_parser};

const SETTLE: &str = "65s";

/// The flags that `migrate` and the operator share.
#[derive(Args)]
pub struct SweepArgs {
    /// A version that nobody is meant to write any more. A client that still does can fail from
    /// then on
    #[arg(
        long,
        value_name = "VERSION",
        value_delimiter = ',',
        value_parser = parse_version,
        conflicts_with = "all"
    )]
    pub retire: Vec<String>,
    /// Leave status.storedVersions as it is
    #[arg(long)]
    pub no_trim: bool,
    #[command(flatten)]
    pub rewrite: RewriteArgs,
}

/// The flags of every command that rewrites objects.
#[derive(Args)]
pub struct RewriteArgs {
    /// What becomes of stale entries
    #[arg(
        long,
        value_name = "MODE",
        default_value = "convert",
        value_parser = managed_fields_parser()
    )]
    pub managed_fields: ManagedFields,
    /// Accept the loss of values at this path, spelled as reported. PATH.** takes all below it,
    /// and CRD:PATH holds for one CRD
    #[arg(long, value_name = "PATH")]
    pub allow_loss: Vec<String>,
    /// How old the CRD's last spec change must be before the first write
    #[arg(long, value_name = "DURATION", default_value = SETTLE, value_parser = parse_duration)]
    pub settle: Duration,
    /// How many objects of a CRD to work on at once
    #[arg(
        long,
        value_name = "N",
        default_value_t = CONCURRENCY,
        value_parser = concurrency_parser()
    )]
    pub concurrency: usize,
}

impl SweepArgs {
    pub fn options(&self) -> Options {
        Options {
            retire: self.retire.iter().cloned().collect(),
            no_trim: self.no_trim,
            ..self.rewrite.options()
        }
    }
}

impl RewriteArgs {
    pub fn options(&self) -> Options {
        Options {
            managed_fields: self.managed_fields,
            allow_loss: self.allow_loss.iter().cloned().collect(),
            settle: self.settle,
            ..Options::default()
        }
    }

    /// Those that a printed command must repeat, each after a space.
    pub fn flags(&self, backup: Option<&Path>) -> String {
        let mut flags = loss_flags(&self.allow_loss);
        if let Some(backup) = backup {
            flags += &format!(" --backup {}", shell_quoted(&backup.display().to_string()));
        }
        if self.managed_fields != ManagedFields::Convert {
            flags += &format!(" --managed-fields {:?}", self.managed_fields).to_lowercase();
        }
        if parse_duration(SETTLE) != Ok(self.settle) {
            flags += &format!(" --settle {}s", self.settle.as_secs_f64().ceil());
        }
        flags
    }
}

pub fn loss_flags(paths: &[String]) -> String {
    paths
        .iter()
        .map(|path| format!(" {}", allow_flags([path])))
        .collect()
}

fn managed_fields_parser() -> impl TypedValueParser<Value = ManagedFields> {
    PossibleValuesParser::new(["convert", "prune", "keep"])
        .try_map(|name| serde_json::from_value::<ManagedFields>(name.into()))
}
