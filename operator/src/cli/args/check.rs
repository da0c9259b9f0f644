//! The flags of the command that changes nothing.

use std::time::Duration;

use clap::Args;
use restow_core::{
    findings::{Acceptance, Flag},
    model::{parse_duration, parse_version},
};
use restow_engine::jobs::check::Depth;

use super::{ConnectionArgs, Format, ReleaseArgs, SelectArgs, parse_acceptable};

/// The flags of `restow check`.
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
    /// Make problems and unchecked items of this reason notices. CRD:REASON holds for one CRD
    #[arg(long, value_name = "REASON", value_delimiter = ',', value_parser = parse_acceptable)]
    pub accept: Vec<Acceptance>,
    /// Ask again until the answer is safe, for this long at most
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub wait: Option<Duration>,
    /// Accept the loss of values at this path, spelled as reported. PATH.** takes all below it,
    /// and CRD:PATH holds for one CRD
    #[arg(long, value_name = "PATH")]
    pub allow_loss: Vec<String>,
    /// Succeed where a name, glob or selector matches no CRD
    #[arg(long)]
    pub ignore_missing: bool,
    /// How to print the report
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t)]
    pub output: Format,
    /// Print every detail of every CRD
    #[arg(short, long)]
    pub verbose: bool,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

impl CheckArgs {
    /// Those that a printed upgrade must repeat, each after a space.
    pub fn flags(&self) -> String {
        let accepted = self.accept.iter().map(|given| {
            let crd = given.crd.as_deref().unwrap_or_default();
            format!(" {}", Flag::Accept(given.reason).limited_to(crd))
        });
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
