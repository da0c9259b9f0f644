//! The flags. Their doc comments are the help text.

mod check;
mod connection;
mod convert;
mod rbac;
mod resources;
mod restore;
mod run;
mod sweep;
mod upgrade;

use std::{path::PathBuf, time::Duration};

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum, builder::RangedU64ValueParser};
use kube::core::Selector;
use restow_core::{
    findings::{Acceptance, Reason},
    model::{
        Mode, parse_duration, parse_version,
        selection::{NamePattern, Selection, parse_selector},
    },
    release::input::Release,
};

pub use self::{
    check::CheckArgs,
    connection::ConnectionArgs,
    convert::ConvertArgs,
    rbac::RbacArgs,
    resources::ResourceArgs,
    restore::RestoreArgs,
    run::RunArgs,
    sweep::{RewriteArgs, SweepArgs, loss_flags},
    upgrade::UpgradeArgs,
};

pub const CONCURRENCY: usize = 16;
const EXIT_CODES: &str = "Exit codes: 0 all that was asked is done; 1 blocked, timed out or \
                          interrupted; 2 could not run.";

/// Makes it safe to remove a version from a Kubernetes CRD.
#[derive(Parser)]
#[command(name = "restow", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

/// The subcommand that the user has chosen, with its flags.
#[derive(Subcommand)]
pub enum Command {
    /// Take the cluster's CRDs to those of a release, with every migration that lies between
    #[command(after_help = EXIT_CODES)]
    Upgrade(UpgradeArgs),
    /// Edit YAML and JSON files, so that they name the versions of a release
    #[command(
        after_help = "Exit codes: 0 nothing is left to do; 1 a file was not converted, or with \
                            --check is due; 2 could not run."
    )]
    Convert(ConvertArgs),
    /// Say whether versions are safe to remove, and what to run if not. It changes nothing
    #[command(after_help = "Exit codes: 0 safe; 1 not safe; 2 could not tell.")]
    Check(CheckArgs),
    /// Rewrite objects to the storage version, convert stale managedFields entries, and trim
    /// storedVersions. It can also store any resource anew, as after a key rotation
    #[command(after_help = EXIT_CODES)]
    Migrate(MigrateArgs),
    /// Make a kind listable again that has objects in a removed version, and point owner references
    /// and Helm records that name a retired version at the target version
    #[command(after_help = EXIT_CODES)]
    Repair(RepairArgs),
    /// Let clients write the versions and fields again that upgrade --prepare has closed
    #[command(after_help = EXIT_CODES)]
    Reopen(ReopenArgs),
    /// Put back the objects that --backup saved
    #[command(after_help = EXIT_CODES)]
    Restore(RestoreArgs),
    /// Run the operator: report on every CRD, and migrate those that the arguments or a
    /// MigrationPolicy select
    Run(RunArgs),
    /// Print a ClusterRole that lets restow migrate the CRDs of these API groups, or these
    /// resources
    Rbac(RbacArgs),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// The flags that name the manifests of a release.
#[derive(Args)]
pub struct ReleaseArgs {
    /// The upcoming release, as YAML or JSON: a file, a directory, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    pub files: Vec<PathBuf>,
    /// Accept a release with no CRD in it
    #[arg(long, requires = "files")]
    pub allow_empty: bool,
}

#[derive(Args)]
#[command(group(
    ArgGroup::new("selection")
        .args(["crds", "selector", "all", "files"])
        .required(true)
        .multiple(true)
))]
/// The flags of `restow repair`.
pub struct RepairArgs {
    #[command(flatten)]
    pub select: SelectArgs,
    #[command(flatten)]
    pub release: ReleaseArgs,
    /// Succeed where a name, glob or selector matches no CRD
    #[arg(long)]
    pub ignore_missing: bool,
    /// A version to repair the references to, besides those that are unserved or gone
    #[arg(
        long,
        value_name = "VERSION",
        value_delimiter = ',',
        value_parser = parse_version,
        conflicts_with = "all"
    )]
    pub retire: Vec<String>,
    /// Take the conversion webhook out of the CRD, unless a value needs it
    #[arg(long, conflicts_with = "all")]
    pub drop_webhook: bool,
    /// Send every patch as a dry run, and print what would happen
    #[arg(long)]
    pub dry_run: bool,
    /// Save each object in this directory before its repair
    #[arg(long, value_name = "DIR")]
    pub backup: Option<PathBuf>,
    #[command(flatten)]
    pub rewrite: RewriteArgs,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(Args)]
#[command(group(
    ArgGroup::new("selection")
        .args(["crds", "selector", "all", "files", "resources", "encryption_config"])
        .required(true)
        .multiple(true)
))]
#[command(group(
    ArgGroup::new("of_any_sort")
        .args(["resources", "encryption_config"])
        .multiple(true)
        .conflicts_with_all(["crds", "selector", "all", "files"])
))]
/// The flags of `restow migrate`.
pub struct MigrateArgs {
    #[command(flatten)]
    pub resources: ResourceArgs,
    /// An API server that restow cannot see, and that you know to have loaded the
    /// EncryptionConfiguration. The name all stands for every one
    #[arg(
        long,
        value_name = "SERVER",
        value_delimiter = ',',
        requires = "encryption_config"
    )]
    pub vouch_for: Vec<String>,
    #[command(flatten)]
    pub select: SelectArgs,
    #[command(flatten)]
    pub release: ReleaseArgs,
    /// Succeed where a name, glob or selector matches no CRD
    #[arg(long)]
    pub ignore_missing: bool,
    #[command(flatten)]
    pub sweep: SweepArgs,
    /// Send every patch as a dry run, and print what would happen
    #[arg(long)]
    pub dry_run: bool,
    /// Rewrite every object though nothing seems due
    #[arg(long)]
    pub force: bool,
    /// Save each object in this directory before its rewrite
    #[arg(long, value_name = "DIR")]
    pub backup: Option<PathBuf>,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(Args)]
#[command(group(
    ArgGroup::new("selection")
        .args(["crds", "selector", "all"])
        .required(true)
        .multiple(true)
))]
/// The flags of `restow reopen`.
pub struct ReopenArgs {
    #[command(flatten)]
    pub select: SelectArgs,
    #[command(flatten)]
    pub common: CommonArgs,
}

/// The names and flags that select CRDs.
#[derive(Args)]
pub struct SelectArgs {
    /// CRD names or globs, such as '*.toolkit.fluxcd.io'
    #[arg(value_name = "CRD", value_parser = NamePattern::parse)]
    pub crds: Vec<NamePattern>,
    /// Only CRDs whose labels match
    #[arg(short = 'l', long, value_parser = parse_selector)]
    pub selector: Option<Selector>,
    /// Every CRD
    #[arg(long, conflicts_with_all = ["crds", "selector"])]
    pub all: bool,
}

/// The flags of every command that writes.
#[derive(Args)]
pub struct CommonArgs {
    /// Stop after this long [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// How to print the report
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t)]
    pub output: Format,
    /// Print every detail of every CRD
    #[arg(short, long)]
    pub verbose: bool,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

/// How a report is printed.
#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

pub fn mode(dry_run: bool) -> Mode {
    if dry_run { Mode::DryRun } else { Mode::Write }
}

impl SelectArgs {
    /// `None` if nothing was selected.
    pub fn selection(&self) -> Option<Selection> {
        (self.all || self.selector.is_some() || !self.crds.is_empty()).then(|| Selection {
            names: self.crds.clone(),
            selector: self.selector.clone().unwrap_or_default(),
        })
    }
}

impl ReleaseArgs {
    /// `None` if no release was given.
    pub fn read(&self) -> Result<Option<Release>, String> {
        if self.files.is_empty() {
            return Ok(None);
        }
        self.unless_empty(Release::read(&self.files, false)?)
            .map(Some)
    }

    /// To be installed.
    pub fn read_whole(&self) -> Result<Release, String> {
        self.unless_empty(Release::read(&self.files, true)?)
    }

    pub fn unless_empty(&self, mut release: Release) -> Result<Release, String> {
        release.link_conversions()?;
        if release.crds.is_empty() && !self.allow_empty {
            let hint = "Check the command that made it (`helm template` needs --include-crds), or \
                        pass --allow-empty";
            return Err(format!("the input has no CRD. {hint}"));
        }
        Ok(release)
    }
}

fn concurrency_parser() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=256)
}

fn parse_acceptable(text: &str) -> Result<Acceptance, String> {
    let (crd, name) = match text.split_once(':') {
        Some((crd, name)) => (Some(crd.to_owned()), name),
        None => (None, text),
    };
    let names = Reason::ACCEPTABLE.map(|reason| reason.to_string());
    match names
        .iter()
        .position(|known| known.eq_ignore_ascii_case(name))
    {
        Some(index) => Ok(Acceptance {
            crd,
            reason: Reason::ACCEPTABLE[index],
        }),
        None => Err(format!(
            "must be one of {}. Nothing about stored objects, or that restow itself would lose, can \
             be accepted this way",
            names.join(", ")
        )),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_flags_of_a_command_collide() {
        super::Cli::command().debug_assert();
    }
}
