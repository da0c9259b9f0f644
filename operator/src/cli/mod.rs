//! The command line: flags in, one report out.

mod args;
mod check;
mod check_report;
mod completions;
mod convert;
mod migrate;
mod migration_report;
mod output;
mod progress;
mod rbac;
mod rbac_for_resources;
mod reopen;
mod repair;
mod report;
mod resolve;
mod resources;
mod restore;
mod run;
mod signals;
mod upgrade;

use std::{
    error::Error, ffi::OsString, iter::successors, path::Path, process::ExitCode, time::Duration,
};

use clap::{Parser, error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand};
use restow_core::findings::{FindingGroup, Invocation, Reason, shell_quoted};
use restow_engine::cluster::Cluster;
use tokio_util::sync::CancellationToken;

use self::{
    args::{Cli, Command, CommonArgs, ConnectionArgs},
    signals::stop_on_signal,
};

/// The cause is printed in one line, and the exit code is 2.
type CouldNotRun = Box<dyn Error>;

/// The command as the user gave it.
struct Typed {
    /// `restow`, or `kubectl restow`.
    program: &'static str,
    arguments: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    Done = 0,
    Blocked = 1,
    CouldNotRun = 2,
}

impl Exit {
    /// For a command that has run to its end, or was stopped.
    fn after<'f>(cluster: &Cluster, findings: impl Iterator<Item = &'f FindingGroup>) -> Self {
        let of_finding = |group: &FindingGroup| match group.finding.reason() {
            _ if !group.blocks() => Self::Done,
            Reason::Forbidden => Self::CouldNotRun,
            _ => Self::Blocked,
        };
        let of_stop = cluster
            .check_running()
            .map_or(Self::Blocked, |()| Self::Done);
        findings.map(of_finding).fold(of_stop, Self::max)
    }
}

/// Runs the `restow` command. The first argument is the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    // The message of a panic, such as one in the CEL library, can quote a field value.
    std::panic::set_hook(Box::new(|panic| {
        let place = panic
            .location()
            .map(ToString::to_string)
            .unwrap_or_default();
        output::say(&format!("internal error at {place}"));
    }));
    let (mut arguments, mut program) = (Vec::from_iter(arguments), "restow");
    match arguments
        .first()
        .and_then(|program| Path::new(program).file_name()?.to_str())
    {
        Some("kubectl_complete-restow") => {
            let _ = output::write_out(&completions::for_kubectl(&arguments[1..]));
            return ExitCode::SUCCESS;
        }
        // The help text takes the program's name from here.
        Some("kubectl-restow") => {
            program = "kubectl restow";
            arguments[0] = program.into();
        }
        _ => {}
    }
    let typed = Typed {
        program,
        arguments: Vec::from_iter(
            arguments
                .iter()
                .skip(1)
                .map(|it| it.to_string_lossy().into()),
        ),
    };
    let cli = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(error)
            if error.use_stderr() && error.kind() != DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            let text = error.to_string();
            let cause = text
                .split("\n\n")
                .filter(|part| !part.starts_with("Usage") && !part.starts_with("For more"));
            output::say(&Vec::from_iter(cause.flat_map(str::split_whitespace)).join(" "));
            return ExitCode::from(Exit::CouldNotRun as u8);
        }
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() {
                Exit::CouldNotRun
            } else {
                Exit::Done
            } as u8);
        }
    };
    let exit = execute(&typed, cli.command).unwrap_or_else(|error| {
        let mut line = String::new();
        for cause in successors(Some(&*error), |&error| error.source()).map(ToString::to_string) {
            if !line.contains(&cause) {
                line = format!("{line}: {cause}");
            }
        }
        // A parser's message can go on to quote the kubeconfig.
        output::say(&format!("error{}", line.lines().next().unwrap_or_default()));
        Exit::CouldNotRun
    });
    ExitCode::from(exit as u8)
}

/// restow waits on the server nearly all the time, so one thread is enough, and state needs no
/// locks.
fn execute(typed: &Typed, command: Command) -> Result<Exit, CouldNotRun> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    tokio::task::LocalSet::new().block_on(&runtime, async {
        match command {
            Command::Check(arguments) => check::check(typed, arguments).await,
            Command::Migrate(arguments) if arguments.resources.are_given() => {
                resources::migrate(typed, arguments).await
            }
            Command::Migrate(arguments) => migrate::migrate(typed, arguments).await,
            Command::Repair(arguments) => repair::repair(typed, arguments).await,
            Command::Upgrade(arguments) => upgrade::upgrade(typed, arguments).await,
            Command::Convert(arguments) => convert::convert(arguments).await,
            Command::Reopen(arguments) => reopen::reopen(typed, arguments).await,
            Command::Restore(arguments) => restore::restore(typed, arguments).await,
            Command::Run(arguments) => run::run(arguments).await,
            Command::Rbac(arguments) if arguments.resources.are_given() => Ok(output::write_out(
                &rbac_for_resources::role(&arguments).await?,
            )
            .map(|()| Exit::Done)?),
            Command::Rbac(arguments) => {
                Ok(output::write_out(&rbac::role(&arguments)?).map(|()| Exit::Done)?)
            }
            Command::Completions { shell } => {
                Ok(output::write_out(&completions::script(shell)).map(|()| Exit::Done)?)
            }
        }
    })
}

fn invocation(typed: &Typed, connection: &ConnectionArgs, sweep_flags: String) -> Invocation {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=.,/:@".contains(c);
    let word = |text: &String| match !text.is_empty() && text.chars().all(is_plain) {
        true => format!(" {text}"),
        false => format!(" {}", shell_quoted(text)),
    };
    let is_stdin = |text: &String| ["-", "-f-", "--filename=-"].contains(&text.as_str());
    Invocation {
        program: typed.program,
        command_line: typed.program.to_owned()
            + &String::from_iter(typed.arguments.iter().map(word)),
        reads_stdin: typed.arguments.iter().any(is_stdin),
        is_about_release: false,
        connection_flags: connection.flags(),
        sweep_flags,
        check_flags: String::new(),
    }
}

/// The cluster stops at a signal, or after the timeout.
async fn connect_to_write(arguments: &CommonArgs) -> Result<Cluster, CouldNotRun> {
    let stop = stop_on_signal(output::say)?;
    let cluster = resolve::connect(&arguments.connection, progress::heartbeat()).await?;
    stop_after(arguments.timeout, &stop);
    Ok(cluster.until(stop))
}

fn stop_after(timeout: Option<Duration>, stop: &CancellationToken) {
    let Some(timeout) = timeout else { return };
    let stop = stop.clone();
    tokio::spawn(async move {
        tokio::time::sleep(timeout).await;
        output::say(&format!(
            "timed out after {}",
            humantime::format_duration(timeout)
        ));
        stop.cancel();
    });
}
