//! `restow run`.

use std::io::{self, IsTerminal};

use restow_core::model::selection::{NamePattern, Selection};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

use super::{
    CouldNotRun, Exit,
    args::{Format, RunArgs},
    resolve::connect,
    stop_on_signal,
};
use crate::controller::{self, Metrics, Settings, Shutdown};

pub async fn run(arguments: RunArgs) -> Result<Exit, CouldNotRun> {
    for name in &arguments.select.crds {
        NamePattern::parse_full(name.text())?;
    }
    let selection = arguments.select.selection();
    selection.as_ref().map_or(Ok(()), Selection::validate)?;
    if selection.is_none() && !arguments.sweep.retire.is_empty() {
        return Err("--retire needs CRD names or a selector".into());
    }
    let filter = EnvFilter::builder()
        .with_default_directive(LevelFilter::INFO.into())
        .from_env_lossy();
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_target(false);
    match arguments.log_format {
        Format::Json => logs.json().flatten_event(true).init(),
        Format::Text => logs.with_ansi(io::stderr().is_terminal()).init(),
    }
    let stop = stop_on_signal(|line| tracing::info!("{line}"))?;
    allow_more_connections();
    let metrics = Metrics::new()?;
    let cluster = connect(&arguments.connection, metrics.observer()).await?;
    let listener = controller::listen(arguments.listen);
    let listener =
        listener.map_err(|error| format!("cannot listen on {}: {error}", arguments.listen))?;
    tracing::info!(listen = %listener.local_addr()?, version = env!("CARGO_PKG_VERSION"), "started");
    let settings = Settings {
        selection,
        options: arguments.sweep.options(),
        concurrency: arguments.sweep.rewrite.concurrency,
        rescan: arguments.rescan,
        references: arguments.references,
        leader_election: !arguments.no_leader_election,
    };
    Ok(
        match controller::run(cluster, settings, metrics, listener, stop).await {
            Shutdown::Clean => Exit::Done,
            Shutdown::EntriesMissing => Exit::Blocked,
        },
    )
}

/// Each watch is a connection, and some container runtimes start with a soft limit of 1,024 files.
fn allow_more_connections() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}
