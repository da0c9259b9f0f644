//! The flags of the command that makes a whole upgrade.

use std::path::PathBuf;

use clap::Args;
use restow_core::{findings::Acceptance, model::parse_version};

use super::{CommonArgs, ReleaseArgs, RewriteArgs, parse_acceptable};

/// The flags of `restow upgrade`.
#[derive(Args)]
#[command(mut_arg("files", |files| files.required(true)))]
pub struct UpgradeArgs {
    #[command(flatten)]
    pub release: ReleaseArgs,
    /// Plan and check, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Stop before the release's CRDs are installed, so that Helm, Argo CD or Flux does that
    #[arg(long)]
    pub prepare: bool,
    /// Also repair the owner references and Helm records that name a retired version
    #[arg(long)]
    pub repair: bool,
    /// First take out each conversion webhook that fails or that the release lacks, unless a value
    /// needs it
    #[arg(long)]
    pub drop_webhook: bool,
    /// Also retire this version, which the release goes on serving
    #[arg(long, value_name = "VERSION", value_delimiter = ',', value_parser = parse_version)]
    pub retire: Vec<String>,
    #[command(flatten)]
    pub rewrite: RewriteArgs,
    /// Rewrite every object though nothing seems due
    #[arg(long)]
    pub force: bool,
    /// Save each object in this directory before it is written
    #[arg(long, value_name = "DIR")]
    pub backup: Option<PathBuf>,
    /// Make the blockers of this reason notices. CRD:REASON holds for one CRD
    #[arg(long, value_name = "REASON", value_delimiter = ',', value_parser = parse_acceptable)]
    pub accept: Vec<Acceptance>,
    /// Do not search other kinds for references to the versions
    #[arg(long, conflicts_with = "repair")]
    pub shallow: bool,
    #[command(flatten)]
    pub common: CommonArgs,
}

impl From<super::RepairArgs> for UpgradeArgs {
    fn from(repair: super::RepairArgs) -> Self {
        Self {
            release: repair.release,
            dry_run: repair.dry_run,
            prepare: false,
            repair: true,
            drop_webhook: repair.drop_webhook,
            retire: repair.retire,
            rewrite: repair.rewrite,
            force: false,
            backup: repair.backup,
            accept: Vec::new(),
            shallow: false,
            common: repair.common,
        }
    }
}
