//! The flags of the command that puts a backup back.

use std::path::PathBuf;

use clap::Args;
use restow_core::model::selection::NamePattern;

use super::{CONCURRENCY, CommonArgs, concurrency_parser};

/// The flags of `restow restore`.
#[derive(Args)]
pub struct RestoreArgs {
    /// The directory that --backup wrote
    #[arg(value_name = "DIR")]
    pub directory: PathBuf,
    /// Only these CRDs or kinds, by name or glob [default: all that were saved]
    #[arg(value_name = "CRD", value_parser = NamePattern::parse)]
    pub kinds: Vec<NamePattern>,
    /// Only the objects in this namespace
    #[arg(short, long = "namespace", value_name = "NAME", value_delimiter = ',')]
    pub namespaces: Vec<String>,
    /// Only this object
    #[arg(
        long = "object",
        value_name = "[NAMESPACE/]NAME",
        value_delimiter = ','
    )]
    pub objects: Vec<String>,
    /// Also restore objects that someone has changed since, which undoes those changes
    #[arg(long)]
    pub overwrite: bool,
    /// Also create objects again that have been deleted since
    #[arg(long)]
    pub recreate: bool,
    /// Send every write as a dry run, and print what would happen
    #[arg(long)]
    pub dry_run: bool,
    /// How many objects to work on at once
    #[arg(
        long,
        value_name = "N",
        default_value_t = CONCURRENCY,
        value_parser = concurrency_parser()
    )]
    pub concurrency: usize,
    #[command(flatten)]
    pub common: CommonArgs,
}
