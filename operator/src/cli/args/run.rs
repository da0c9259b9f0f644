//! The flags of the operator.

use std::{net::SocketAddr, time::Duration};

use clap::Args;
use restow_core::model::parse_duration;

use super::{ConnectionArgs, Format, SelectArgs, SweepArgs};

/// The flags of the operator.
#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub select: SelectArgs,
    #[command(flatten)]
    pub sweep: SweepArgs,
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    pub listen: SocketAddr,
    /// How often to list each kind again
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_interval)]
    pub rescan: Duration,
    /// Also search other kinds and Helm's Secrets for references to retiring versions. This needs
    /// the right to list and watch every kind
    #[arg(long)]
    pub references: bool,
    /// Work at once, with no Lease. For a single replica
    #[arg(long)]
    pub no_leader_election: bool,
    /// How to write logs. RUST_LOG sets the level
    #[arg(long, value_enum, value_name = "FORMAT", default_value = "json")]
    pub log_format: Format,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|interval| interval.as_secs() > 0)
        .ok_or_else(|| "must be at least 1s".to_owned())
}
