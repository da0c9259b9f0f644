//! The flags. Their doc comments are the help text.

mod connection;
mod resources;
mod restore;
mod run;
mod upgrade;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{
    ArgGroup, Args, Parser, Subcommand, ValueEnum,
    builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser},
};
use kube::core::Selector;
use restow_crds::ManagedFields;

pub use self::{
    connection::ConnectionArgs, resources::ResourceArgs, restore::RestoreArgs, run::RunArgs,
    upgrade::UpgradeArgs,
};
use crate::{
    check::Depth,
    plan::{Mode, Options, Reason, allow_flags, parse_duration, parse_version, shell_quoted},
    release::Release,
    selection::{NamePattern, Selection, parse_selector},
};

pub const CONCURRENCY: usize = 16;
const SETTLE: &str = "65s";
const EXIT_CODES: &str = "Exit codes: 0 all that was asked is done; 1 blocked, timed out or interrupted; 2 could not run.";

/// Makes it safe to remove a version from a Kubernetes CRD.
#[derive(Parser)]
#[command(name = "restow", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Take the cluster's CRDs to those of a release, with every migration that lies between
    #[command(after_help = EXIT_CODES)]
    Upgrade(UpgradeArgs),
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
    /// Put back the objects that --backup saved
    #[command(after_help = EXIT_CODES)]
    Restore(RestoreArgs),
    /// Run the operator: report on every CRD, and migrate those that the arguments or a
    /// MigrationPolicy select
    Run(RunArgs),
    /// Print a ClusterRole that lets restow migrate the CRDs of these API groups, or these resources
    Rbac(RbacArgs),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct CheckArgs {
    #[command(flatten)]
    pub select: SelectArgs,
    /// Ask whether this version is removable now
    #[arg(
        long,
        value_name = "VERSION",
        value_delimiter = ',',
        value_parser = parse_version,
        conflicts_with = "files"
    )]
    pub remove: Vec<String>,
    #[command(flatten)]
    pub release: ReleaseArgs,
    /// Exit 2 if some kind cannot be searched for references to the versions
    #[arg(long)]
    pub deep: bool,
    /// Do not search other kinds for references to the versions
    #[arg(long, conflicts_with = "deep")]
    pub shallow: bool,
    /// Count the API server's requests for this long, and take any use of the versions for a
    /// problem
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub observe: Option<Duration>,
    /// Make problems and unchecked items of this reason notices
    #[arg(long, value_name = "REASON", value_delimiter = ',', value_parser = parse_acceptable)]
    pub accept: Vec<Reason>,
    /// Ask again until the answer is safe, for this long at most
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub wait: Option<Duration>,
    /// Accept the loss of values at this path, spelled as reported. PATH.** takes all below it
    #[arg(long, value_name = "PATH")]
    pub allow_loss: Vec<String>,
    /// Succeed where a name, glob or selector matches no CRD
    #[arg(long)]
    pub ignore_missing: bool,
    /// How to print the report
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t)]
    pub output: Format,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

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
#[command(group(ArgGroup::new("subject").args(["groups", "resources", "encryption_config"]).required(true).multiple(true)))]
#[command(group(ArgGroup::new("of_any_sort").args(["resources", "encryption_config"]).multiple(true).conflicts_with_all(["groups", "read_only", "references", "repair", "upgrade"])))]
pub struct RbacArgs {
    /// API groups, such as helm.toolkit.fluxcd.io
    #[arg(value_name = "GROUP", value_parser = parse_group)]
    pub groups: Vec<String>,
    /// Allow reports, and no migration
    #[arg(long)]
    pub read_only: bool,
    /// Also let `check` search for references. This lets it list every kind, Secrets included
    #[arg(long)]
    pub references: bool,
    /// Also allow `repair`. This lets it read and patch every kind, Secrets included
    #[arg(long, conflicts_with = "read_only")]
    pub repair: bool,
    /// Also allow `upgrade`. This lets it create and change CRDs, which the operator never does
    #[arg(long, conflicts_with = "read_only")]
    pub upgrade: bool,
    #[command(flatten)]
    pub resources: ResourceArgs,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

#[derive(Args)]
#[command(group(ArgGroup::new("selection").args(["crds", "selector", "all", "files"]).required(true).multiple(true)))]
pub struct RepairArgs {
    #[command(flatten)]
    pub select: SelectArgs,
    #[command(flatten)]
    pub release: ReleaseArgs,
    /// Succeed where a name, glob or selector matches no CRD
    #[arg(long)]
    pub ignore_missing: bool,
    /// A version to repair the references to, besides those that are unserved or gone
    #[arg(long, value_name = "VERSION", value_delimiter = ',', value_parser = parse_version, conflicts_with = "all")]
    pub retire: Vec<String>,
    /// Send every patch as a dry run, and print what would happen
    #[arg(long)]
    pub dry_run: bool,
    /// Save each object in this directory before its repair
    #[arg(long, value_name = "DIR")]
    pub backup: Option<PathBuf>,
    #[command(flatten)]
    pub rewrite: RewriteArgs,
    /// Stop after this long [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// How to print the report
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t)]
    pub output: Format,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

#[derive(Args)]
#[command(group(ArgGroup::new("selection").args(["crds", "selector", "all", "files", "resources", "encryption_config"]).required(true).multiple(true)))]
#[command(group(ArgGroup::new("of_any_sort").args(["resources", "encryption_config"]).multiple(true).conflicts_with_all(["crds", "selector", "all", "files"])))]
pub struct MigrateArgs {
    #[command(flatten)]
    pub resources: ResourceArgs,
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
    /// Stop after this long [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// How to print the report
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t)]
    pub output: Format,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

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
    /// Accept the loss of values at this path, spelled as reported. PATH.** takes all below it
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

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl CheckArgs {
    /// Those that a printed upgrade must repeat, each after a space.
    pub fn flags(&self) -> String {
        let accepted = self
            .accept
            .iter()
            .map(|reason| format!(" --accept {reason}"));
        accepted
            .chain(self.shallow.then(|| " --shallow".to_owned()))
            .collect()
    }

    pub fn depth(&self) -> Depth {
        match (self.shallow, self.deep) {
            (true, _) => Depth::Shallow,
            (_, true) => Depth::Deep,
            _ => Depth::AsRightsAllow,
        }
    }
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

    fn unless_empty(&self, release: Release) -> Result<Release, String> {
        if release.crds.is_empty() && !self.allow_empty {
            let hint = "Check the command that made it (`helm template` needs --include-crds), \
                        or pass --allow-empty";
            return Err(format!("the input has no CRD. {hint}"));
        }
        Ok(release)
    }
}

fn managed_fields_parser() -> impl TypedValueParser<Value = ManagedFields> {
    PossibleValuesParser::new(["convert", "prune", "keep"])
        .try_map(|name| serde_json::from_value::<ManagedFields>(name.into()))
}

fn concurrency_parser() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=256)
}

fn parse_acceptable(text: &str) -> Result<Reason, String> {
    let known = Reason::ACCEPTABLE
        .into_iter()
        .find(|reason| reason.to_string().eq_ignore_ascii_case(text));
    known.ok_or_else(|| {
        format!(
            "must be one of {}. Nothing about stored objects, entries or lost values can \
                 be accepted this way",
            Reason::ACCEPTABLE
                .map(|reason| reason.to_string())
                .join(", ")
        )
    })
}

fn parse_group(text: &str) -> Result<String, String> {
    let group = text.trim().to_lowercase();
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let is_group = group.contains('.') && group.split('.').all(is_label);
    if is_group {
        Ok(group)
    } else {
        Err("not an API group such as example.com. RBAC has no globs".to_owned())
    }
}
