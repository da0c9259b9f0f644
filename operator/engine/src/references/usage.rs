//! Open watches and requests, as one API server counts them.

use std::{collections::BTreeMap, time::Duration};

use kube::core::Version as KubeVersion;
use prometheus_parse::{Sample, Scrape, Value};
use restow_core::findings::{Finding, FindingGroup, ReferenceFinding};
use tokio::time::sleep;

use super::Removal;
use crate::cluster::{Cluster, Failure};

const WATCHES: &str = "apiserver_longrunning_requests{";
const REQUESTS: &str = "apiserver_request_total{";
const STARTED: &str = "process_start_time_seconds ";
const WANTED: [&str; 3] = [WATCHES, REQUESTS, STARTED];
/// A delete leaves no entry, and no conversion of entries can break it.
const WRITE_VERBS: [&str; 6] = ["POST", "CREATE", "PUT", "UPDATE", "PATCH", "APPLY"];

/// By group, version and plural.
type Counts = BTreeMap<[String; 3], u64>;

#[derive(Default)]
struct Reading {
    watches: Counts,
    requests: Counts,
    writes: Counts,
    /// Tells one server process from another.
    started: u64,
}

/// Says who watches or requests a version, as far as one API server's metrics show.
pub struct Usage {
    watches: Counts,
    /// How long the server was observed, and the requests in that time.
    observed: Option<(Duration, Counts)>,
}

/// The writes that one API server has been sent since it started. Those that changed nothing or
/// failed are among them, and dry runs are not.
pub struct WriteCounts {
    counts: Counts,
    /// In Unix seconds. It also tells one server from another.
    pub server_started: i64,
}

impl WriteCounts {
    pub async fn read(cluster: &Cluster) -> Result<Self, Failure> {
        let reading = Reading::fetch(cluster).await?;
        Ok(Self {
            counts: reading.writes,
            server_started: f64::from_bits(reading.started) as i64,
        })
    }

    pub fn of(&self, group: &str, version: &str, plural: &str) -> u64 {
        let key = [group, version, plural].map(str::to_owned);
        self.counts.get(&key).copied().unwrap_or(0)
    }
}

impl Usage {
    /// Nothing else of restow may run meanwhile, since the server does not say whose a request is.
    pub async fn read(
        cluster: &Cluster,
        observe: Option<Duration>,
    ) -> Result<Self, ReferenceFinding> {
        let read = async || match Reading::fetch(cluster).await {
            Ok(reading) => Ok(reading),
            Err(Failure::Forbidden(_)) => Err(ReferenceFinding::MetricsForbidden),
            Err(failure) => Err(ReferenceFinding::MetricsUnread {
                cause: failure.to_string(),
            }),
        };
        let first = read().await?;
        let Some(duration) = observe else {
            return Ok(Self {
                watches: first.watches,
                observed: None,
            });
        };
        sleep(duration).await;
        Self::between(first, read().await?, duration)
    }

    fn between(
        first: Reading,
        mut second: Reading,
        duration: Duration,
    ) -> Result<Self, ReferenceFinding> {
        if first.started != second.started {
            let cause = "the two readings came from different API servers, or the server restarted";
            return Err(ReferenceFinding::MetricsUnread {
                cause: cause.to_owned(),
            });
        }
        for (key, count) in &mut second.requests {
            *count = count.saturating_sub(first.requests.get(key).copied().unwrap_or(0));
        }
        for (key, count) in first.watches {
            let most = second.watches.entry(key).or_default();
            *most = count.max(*most);
        }
        Ok(Self {
            watches: second.watches,
            observed: Some((duration, second.requests)),
        })
    }

    pub fn against(&self, removal: &Removal) -> Vec<FindingGroup> {
        let resource = &removal.crd.resource;
        let served = || {
            resource
                .versions
                .iter()
                .filter(|version| version.served)
                .map(|version| &version.name)
        };
        let preferred = served().max_by_key(|name| KubeVersion::parse(name).priority());
        let finding = |version: &String| {
            let stays_served = removal.next.is_some_and(|next| next.serves(version));
            (removal.severity)(version).filter(|_| !stays_served)?;
            let key = [&resource.group, version, &resource.plural].map(String::clone);
            let count = |counts: &Counts| counts.get(&key).copied().unwrap_or(0);
            // The garbage collector watches the preferred version, and moves on by itself.
            let watches =
                count(&self.watches).saturating_sub(u64::from(Some(version) == preferred));
            let version = version.clone();
            match &self.observed {
                None => (watches > 0).then_some(ReferenceFinding::Watched { version, watches }),
                Some((duration, requests)) => {
                    let (duration, requests) = (*duration, count(requests));
                    (watches + requests > 0).then_some(ReferenceFinding::Used {
                        version,
                        watches,
                        requests,
                        duration,
                    })
                }
            }
        };
        served()
            .filter_map(finding)
            .map(|found| Finding::Reference(found).into())
            .collect()
    }
}

impl Reading {
    async fn fetch(cluster: &Cluster) -> Result<Self, Failure> {
        let text = cluster.first_contact().metrics(&WANTED).await?;
        Ok(Self::parse(&String::from_utf8_lossy(&text)))
    }

    fn parse(text: &str) -> Self {
        let lines = text.lines().map(|line| Ok(line.to_owned()));
        let mut reading = Self::default();
        for sample in Scrape::parse(lines)
            .into_iter()
            .flat_map(|scrape| scrape.samples)
        {
            reading.add(&sample);
        }
        reading
    }

    fn add(&mut self, sample: &Sample) {
        let Value::Untyped(value) = sample.value else {
            return;
        };
        let label = |name| sample.labels.get(name).unwrap_or_default();
        let key = ["group", "version", "resource"].map(|name| label(name).to_owned());
        let counts = match (&sample.metric, label("verb")) {
            (name, _) if STARTED.starts_with(name) => return self.started = value.to_bits(),
            (name, "WATCH") if WATCHES.starts_with(name) => &mut self.watches,
            // A watch is counted once more when it ends. restow's probes are dry runs.
            (name, verb)
                if REQUESTS.starts_with(name) && verb != "WATCH" && label("dry_run").is_empty() =>
            {
                if WRITE_VERBS.contains(&verb) {
                    *self.writes.entry(key.clone()).or_default() += value as u64;
                }
                &mut self.requests
            }
            _ => return,
        };
        *counts.entry(key).or_default() += value as u64;
    }
}

#[cfg(test)]
mod tests {
    use restow_core::{findings::Severity, testing::crd};
    use serde_json::json;

    use super::*;

    fn reading(started: u32, watches: u32, requests: [u32; 2]) -> Reading {
        let of = r#"group="g",resource="things",version="v1""#;
        Reading::parse(&format!(
            "{STARTED}{started}\n{WATCHES}{of},verb=\"WATCH\"}} {watches}\n\
             {REQUESTS}dry_run=\"\",{of},verb=\"GET\"}} \
             {}\n{REQUESTS}dry_run=\"All\",{of},verb=\"PATCH\"}} {}\n",
            requests[0], requests[1]
        ))
    }

    fn is_used(versions: &[&str], first: Reading, second: Reading) -> bool {
        let removal = Removal {
            crd: &crd(versions, |_| json!({})),
            next: None,
            asked: &["v1".to_owned()].into(),
            severity: &|version| (version == "v1").then_some(Severity::Blocker),
        };
        !Usage::between(first, second, Duration::ZERO)
            .unwrap()
            .against(&removal)
            .is_empty()
    }

    #[test]
    fn new_requests_are_use_and_earlier_ones_or_dry_runs_are_not() {
        let versions = ["v1", "v2 storage"];

        assert!(is_used(
            &versions,
            reading(1, 0, [5, 0]),
            reading(1, 0, [6, 0])
        ));
        assert!(!is_used(
            &versions,
            reading(1, 0, [5, 0]),
            reading(1, 0, [5, 9])
        ));
    }

    #[test]
    fn reads_and_dry_runs_are_no_writes() {
        let of = r#"group="g",resource="things",version="v1""#;
        let line = |verb: &str, dry_run: &str| {
            format!("{REQUESTS}dry_run={dry_run:?},{of},verb={verb:?}}} 2\n")
        };
        let lines = [("GET", ""), ("APPLY", "All"), ("APPLY", ""), ("PUT", "")];

        let reading = Reading::parse(&lines.map(|(verb, dry_run)| line(verb, dry_run)).concat());

        assert_eq!(Vec::from_iter(reading.writes.into_values()), [4]);
    }

    #[test]
    fn one_watch_of_the_preferred_version_is_the_garbage_collector() {
        let with = |storage, watches| {
            is_used(
                &["v1", storage],
                reading(1, watches, [0; 2]),
                reading(1, watches, [0; 2]),
            )
        };

        assert!(!with("v2beta1 storage", 1) && with("v2beta1 storage", 2) && with("v2 storage", 1));
    }

    #[test]
    fn readings_of_two_servers_are_not_compared() {
        assert!(
            Usage::between(reading(1, 0, [0; 2]), reading(2, 0, [0; 2]), Duration::ZERO).is_err()
        );
    }
}
