//! The evidence that a sweep has put every object under the current key.
//!
//! A server skips the write of a row that it takes for current. That is worth something only if
//! every server has the user's file, and the key that a KMS plugin has now.

use std::{collections::BTreeSet, time::Duration};

use restow_core::{
    findings::{ALL_SERVERS, Finding, ResourceFinding},
    model::Mode,
};
use tokio::time::{Instant, sleep};

use super::{
    encryption_config::{EncryptionConfig, Provider, hash_of},
    encryption_metrics::EncryptionMetrics,
};
use crate::cluster::{ApiServer, Cluster, Failure};

const LOOK_EVERY: Duration = Duration::from_secs(5);
/// A server asks a KMS v2 plugin for its key once a minute.
const POLLS_WITHIN: Duration = Duration::from_secs(80);
/// Enough for a load balancer to show each server.
const READINGS_PER_SERVER: usize = 8;

/// Gathers the evidence that every API server writes with the current key.
pub struct Rotation<'a> {
    pub config: &'a EncryptionConfig,
    /// The servers of which the user says that they have loaded the file.
    pub vouched: &'a [String],
    /// How long those get to learn a plugin's key.
    pub settle: Duration,
}

/// One look at the API servers, none of which is known to lack the file.
#[derive(Clone, Default)]
pub struct Servers {
    seen: Vec<EncryptionMetrics>,
    /// Those for which there is only the user's word.
    pub unseen: Vec<String>,
}

/// Whether a sweep has put every object under the current key, or must be made again.
pub enum Confirmation {
    Confirmed,
    /// A KMS key changed, or was not yet seen in use. Another sweep can show that no row is left.
    SweepAgain(Servers),
}

impl Servers {
    fn same_as(&self, metrics: &EncryptionMetrics) -> Option<&EncryptionMetrics> {
        self.seen.iter().find(|it| it.is_of_same_process(metrics))
    }

    fn has_seen(&self, server: &ApiServer) -> bool {
        let id_hash = hash_of(server.id.as_bytes());
        self.seen.iter().any(|it| it.id_hash == id_hash)
    }

    /// Older servers, which do not name their file, count as unseen here too.
    fn have_polled_since(&self, earlier: &Self, plugin: &str) -> bool {
        let mut named = self.seen.iter().filter(|it| it.config_hash.is_some());
        named.all(|now| {
            let then = earlier.same_as(now).and_then(|then| then.keys_of(plugin));
            (now.keys_of(plugin)).is_some_and(|keys| keys.is_polled_since(then))
        })
    }

    fn had_one_key_since(&self, earlier: &Self, plugin: &str) -> bool {
        let keys = self.seen.iter().filter_map(|it| it.keys_of(plugin));
        let agree = BTreeSet::from_iter(keys.map(|keys| keys.current())).len() <= 1;
        agree
            && self.seen.iter().all(|now| {
                let then = earlier.same_as(now).and_then(|then| then.keys_of(plugin));
                match now.keys_of(plugin).zip(then) {
                    Some((keys, then)) => keys.was_current_since(then),
                    None => now.config_hash.is_none() || !self.unseen.is_empty(),
                }
            })
    }
}

impl Rotation<'_> {
    /// Waits until a sweep would write with the current key. A dry run waits for nothing.
    pub async fn await_servers(
        &self,
        cluster: &Cluster,
        mode: Mode,
        tell: &dyn Fn(&str),
    ) -> Result<Servers, Finding> {
        if mode != Mode::Write {
            return self.look(cluster).await;
        }
        let deadline = Instant::now() + cluster.patience();
        let mut first = self.look(cluster).await;
        if let Err(Finding::Resource(ResourceFinding::FileNotLoaded { .. })) = first {
            tell("waiting for the API servers to load the file");
            // A server that restarts for it cannot be seen for a while.
            while first.is_err() && Instant::now() < deadline {
                pause(cluster, LOOK_EVERY.min(cluster.patience())).await?;
                first = self.look(cluster).await;
            }
        }
        let first = first?;
        if self.plugins().is_empty() {
            return Ok(first);
        }

        tell("waiting for the API servers to ask the KMS plugin for its key");
        if !first.unseen.is_empty() {
            pause(cluster, self.settle).await?;
        }
        let deadline = Instant::now() + POLLS_WITHIN;
        loop {
            cluster.prompt_health_checks().await;
            let now = self.look(cluster).await?;
            if (self.plugins().iter()).all(|plugin| now.have_polled_since(&first, plugin)) {
                return Ok(now);
            }
            if Instant::now() > deadline {
                return Err(ResourceFinding::KmsKeyNotSeen.into());
            }
            pause(cluster, LOOK_EVERY).await?;
        }
    }

    /// `written` names the resources in which the server wrote an object since `before`.
    pub async fn confirm(
        &self,
        cluster: &Cluster,
        before: &Servers,
        written: &[&str],
    ) -> Result<Confirmation, Finding> {
        let now = self.look(cluster).await?;
        let expected = BTreeSet::from_iter(self.providers().flat_map(Provider::prefixes));
        let used_another = now.seen.iter().any(|metrics| {
            before.same_as(metrics).is_some_and(|then| {
                (metrics.prefixes_written_since(then)).any(|prefix| !expected.contains(prefix))
            })
        });
        let is_counted = |resource: &&str| {
            let plural = resource.split('.').next().unwrap_or_default();
            let provider = self.config.provider_of(resource);
            let has = |prefix: &String| now.seen.iter().any(|it| it.has_written(plural, prefix));
            *provider == Provider::Identity || provider.prefixes().iter().all(has)
        };
        // A write can have gone to a server that is unseen.
        if used_another || (now.unseen.is_empty() && !written.iter().all(is_counted)) {
            return Err(ResourceFinding::OtherKeyWritten.into());
        }
        match (self.plugins().iter()).all(|plugin| now.had_one_key_since(before, plugin)) {
            true => Ok(Confirmation::Confirmed),
            false => Ok(Confirmation::SweepAgain(now)),
        }
    }

    fn providers(&self) -> impl Iterator<Item = &Provider> {
        self.config.entries.iter().map(|(_, provider)| provider)
    }

    /// The KMS v2 providers that encrypt.
    fn plugins(&self) -> BTreeSet<&str> {
        let names = self.providers().filter_map(|provider| match provider {
            Provider::KmsV2(name) => Some(name.as_str()),
            _ => None,
        });
        names.collect()
    }

    fn vouches_for(&self, name: &str) -> bool {
        (self.vouched.iter()).any(|given| given == name || given == ALL_SERVERS)
    }

    /// Fails if a server lacks the file, whoever vouches for it, or if one is neither seen nor
    /// vouched for.
    async fn look(&self, cluster: &Cluster) -> Result<Servers, Finding> {
        let mut cause = "Each has a Lease in kube-system, and no connection reached it".to_owned();
        let leases = cluster.api_servers().await;
        let known = leases.as_deref().unwrap_or_default();
        let mut servers = Servers::default();
        for _ in 0..READINGS_PER_SERVER * known.len().max(1) {
            let metrics = match EncryptionMetrics::read(cluster).await {
                Ok(metrics) => metrics,
                Err(failure) => {
                    cause = format!("Their metrics cannot be read: {failure}");
                    break;
                }
            };
            if metrics.lacks_file(&self.config.hash) {
                let is_it = |it: &&ApiServer| hash_of(it.id.as_bytes()) == metrics.id_hash;
                return Err(ResourceFinding::FileNotLoaded {
                    server: known.iter().find(is_it).map(|it| it.name.clone()),
                    loaded: metrics.config_hash,
                    given: self.config.hash.clone(),
                }
                .into());
            }
            let names_file = metrics.config_hash.is_some();
            servers.seen.retain(|it| !it.is_of_same_process(&metrics));
            servers.seen.push(metrics);
            if !names_file {
                cause = "Before Kubernetes 1.34 no API server says which file it has".to_owned();
                break;
            }
            if (known.iter()).all(|it| servers.has_seen(it) || self.vouches_for(&it.name)) {
                break;
            }
        }
        cluster.check_running().map_err(|it| it.finding())?;

        let unseen = known.iter().filter(|it| !servers.has_seen(it));
        servers.unseen = unseen.map(|it| it.name.clone()).collect();
        if known.is_empty() {
            servers.unseen.push(ALL_SERVERS.to_owned());
            cause = match leases {
                Ok(_) => "No Lease in kube-system says which there are".to_owned(),
                Err(failure) => format!("Their Leases cannot be listed: {failure}"),
            };
        }
        match servers.unseen.iter().all(|name| self.vouches_for(name)) {
            true => Ok(servers),
            false => Err(ResourceFinding::ServersUnseen {
                servers: servers.unseen,
                cause,
            }
            .into()),
        }
    }
}

async fn pause(cluster: &Cluster, time: Duration) -> Result<(), Finding> {
    let slept = cluster.unless_stopped(sleep(time)).await;
    slept.map_err(|stopped: Failure| stopped.finding())
}
