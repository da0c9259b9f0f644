//! The flags that say how to reach the cluster.

use std::{path::PathBuf, time::Duration};

use clap::{Args, builder::NonEmptyStringValueParser};
use restow_core::{findings::shell_quoted, model::parse_duration};
use restow_engine::cluster::{Connection, Source};

/// The flags that say which cluster to reach, as whom, and how fast.
#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionArgs {
    /// The kubeconfig file [default: as kubectl finds it, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The user or service account to impersonate
    #[arg(long = "as", value_name = "USER", value_parser = NonEmptyStringValueParser::new())]
    user: Option<String>,
    /// A group to impersonate. It can be repeated
    #[arg(long = "as-group", value_name = "GROUP", value_parser = NonEmptyStringValueParser::new())]
    impersonated_groups: Vec<String>,
    /// Requests a second, over all CRDs. 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 100)]
    qps: u32,
    /// How long to retry passing failures, or wait for the server, without progress
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    patience: Duration,
}

impl ConnectionArgs {
    /// What a printed `restow` or `kubectl` command needs to reach the same cluster.
    pub fn flags(&self) -> String {
        let kubeconfig = self
            .kubeconfig
            .iter()
            .map(|path| ("kubeconfig", path.display().to_string()));
        kubeconfig
            .chain(self.context.iter().map(|name| ("context", name.clone())))
            .chain(self.user.iter().map(|name| ("as", name.clone())))
            .chain(
                self.impersonated_groups
                    .iter()
                    .map(|name| ("as-group", name.clone())),
            )
            .map(|(flag, value)| format!(" --{flag} {}", shell_quoted(&value)))
            .collect()
    }

    pub fn connection(&self) -> Connection {
        let source = Source {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone().filter(|name| !name.is_empty()),
            user: self.user.clone(),
            groups: self.impersonated_groups.clone(),
        };
        Connection {
            source,
            qps: self.qps,
            patience: self.patience,
        }
    }
}
