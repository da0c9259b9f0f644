//! Prometheus metrics. Every label is from a fixed list, a CRD's name, or capped.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    core::Collector, exponential_buckets,
};
use restow_core::findings::{Actor, FindingGroup, Reason};
use restow_crds::Report;
use restow_engine::cluster::{Observer, Verb};

use super::{
    status::is_unlisted,
    summary::{Summary, versions_in},
};

/// Managers, and versions that the CRD lacks, are unbounded input. Those past the largest few are
/// summed.
const MAX_STALE_SERIES: usize = 10;

/// Every Prometheus series that the operator exports.
pub struct Metrics {
    registry: Registry,
    state: IntGaugeVec,
    stored_versions: IntGaugeVec,
    removable: IntGaugeVec,
    objects: IntGaugeVec,
    remaining: IntGaugeVec,
    stale_entries: IntGaugeVec,
    blockers: IntGaugeVec,
    references: IntGaugeVec,
    unproven_trim: IntGaugeVec,
    action_required: IntGaugeVec,
    last_success: IntGaugeVec,
    pub(super) leader: IntGauge,
    writes: IntCounterVec,
    requests: IntCounterVec,
    request_duration: HistogramVec,
    sweep_duration: Histogram,
}

/// The series of one CRD. They go away with it.
#[derive(Default)]
pub struct CrdSeries(Vec<(IntGaugeVec, Vec<String>)>);

impl Drop for CrdSeries {
    fn drop(&mut self) {
        for (gauge, labels) in &self.0 {
            let _ = gauge.remove_label_values(labels);
        }
    }
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        fn register<C: Collector + Clone + 'static>(
            registry: &Registry,
            collector: C,
        ) -> prometheus::Result<C> {
            registry
                .register(Box::new(collector.clone()))
                .map(|()| collector)
        }
        let registry = Registry::new();
        let gauge = |name: &str, help: &str, labels: &[&str]| {
            register(
                &registry,
                IntGaugeVec::new(Opts::new(name, help), &[&["crd"], labels].concat())?,
            )
        };
        let counter = |name: &str, help: &str, labels: &[&str]| {
            register(
                &registry,
                IntCounterVec::new(Opts::new(name, help), labels)?,
            )
        };
        let request_duration = HistogramOpts::new(
            "restow_request_duration_seconds",
            "Latency of requests to the API server.",
        );
        let sweep_duration = HistogramOpts::new(
            "restow_sweep_duration_seconds",
            "Duration of sweeps, retries and rescans.",
        );
        let metrics = Self {
            state: gauge(
                "restow_crd_state",
                "1 for the state that the CRD is in.",
                &["state"],
            )?,
            stored_versions: gauge(
                "restow_stored_versions",
                "The length of status.storedVersions.",
                &[],
            )?,
            removable: gauge(
                "restow_version_removable",
                "Whether a version other than the target is removable.",
                &["version"],
            )?,
            objects: gauge("restow_objects", "Objects of the kind.", &[])?,
            remaining: gauge(
                "restow_objects_remaining",
                "Objects that are blocked, due or not looked at yet.",
                &[],
            )?,
            stale_entries: gauge(
                "restow_stale_entries",
                "Entries in retiring versions.",
                &["version", "standing", "manager"],
            )?,
            blockers: gauge(
                "restow_blockers",
                "Blocked objects, or 1 for a blocker in the CRD or cluster.",
                &["reason"],
            )?,
            references: gauge(
                "restow_references",
                "Objects, Helm releases and admission rules that hold a retiring version.",
                &["version", "reason"],
            )?,
            unproven_trim: gauge(
                "restow_unproven_trim",
                "Whether versions were trimmed from status.storedVersions without proof.",
                &[],
            )?,
            action_required: gauge(
                "restow_action_required",
                "1 for who must act before the CRD is ready, and why.",
                &["actor", "reason"],
            )?,
            last_success: gauge(
                "restow_last_success_timestamp_seconds",
                "When the CRD was last found ready.",
                &[],
            )?,
            leader: register(
                &registry,
                IntGauge::new("restow_leader", "1 on the replica that is at work.")?,
            )?,
            writes: counter(
                "restow_writes_total",
                "Patches to custom resources, dry runs aside.",
                &["result"],
            )?,
            requests: counter(
                "restow_requests_total",
                "Requests to the API server, watches aside.",
                &["verb", "result"],
            )?,
            request_duration: register(
                &registry,
                HistogramVec::new(
                    request_duration.buckets(exponential_buckets(0.005, 2.0, 14)?),
                    &["verb"],
                )?,
            )?,
            sweep_duration: register(
                &registry,
                Histogram::with_opts(sweep_duration.buckets(exponential_buckets(0.1, 3.0, 11)?))?,
            )?,
            registry,
        };
        metrics.writes.with_label_values(&["ok"]).reset();
        Ok(metrics)
    }

    pub(super) fn registry(&self) -> Registry {
        self.registry.clone()
    }

    pub fn observer(&self) -> Observer {
        let (writes, requests, duration) = (
            self.writes.clone(),
            self.requests.clone(),
            self.request_duration.clone(),
        );
        Box::new(move |verb, result, took| {
            requests.with_label_values(&[verb.label(), result]).inc();
            duration
                .with_label_values(&[verb.label()])
                .observe(took.as_secs_f64());
            if verb == Verb::Rewrite {
                writes.with_label_values(&[result]).inc();
            }
        })
    }

    pub(super) fn round_took(&self, took: Duration) {
        self.sweep_duration.observe(took.as_secs_f64());
    }

    pub(super) fn show(
        &self,
        series: &mut CrdSeries,
        crd: &str,
        report: &Report,
        summary: &Summary,
        references: &[FindingGroup],
        success: Option<Time>,
    ) {
        // Scrapes run on this thread too, so none sees the gap.
        *series = CrdSeries::default();
        let mut add = |gauge: &IntGaugeVec, labels: &[&str], value: i64| {
            let labels: Vec<_> = [crd]
                .iter()
                .chain(labels)
                .map(|label| (*label).to_owned())
                .collect();
            gauge.with_label_values(&labels).add(value);
            series.0.push((gauge.clone(), labels));
        };
        let state = format!("{:?}", summary.state).to_lowercase();
        add(&self.state, &[&state], 1);
        if let Some(actor) = actor_label(summary.actor) {
            add(&self.action_required, &[actor, &summary.reason], 1);
        }
        let unproven = Reason::UnprovenTrim.to_string();
        let is_unproven = report.notices.iter().any(|cause| cause.reason == unproven);
        add(&self.unproven_trim, &[], is_unproven.into());
        for group in references {
            for version in versions_in(group) {
                let mut defined = report.versions.iter().filter(|it| it.defined);
                let known = defined.find(|it| it.name == version);
                let version = known.map_or("(other)", |it| &it.name);
                let reason = group.finding.reason().to_string();
                add(&self.references, &[version, &reason], group.count);
            }
        }
        add(
            &self.stored_versions,
            &[],
            report.stored_versions.len() as i64,
        );
        if !is_unlisted(report) {
            add(&self.objects, &[], report.objects.total);
            add(&self.remaining, &[], report.objects.remaining);
        }
        success
            .into_iter()
            .for_each(|time| add(&self.last_success, &[], time.0.as_second()));
        for version in report
            .versions
            .iter()
            .filter(|version| version.defined && version.name != report.target_version)
        {
            add(&self.removable, &[&version.name], version.removable.into());
        }
        for cause in &report.blockers {
            add(&self.blockers, &[&cause.reason], cause.count.max(1));
        }
        let versions: BTreeMap<_, _> = report
            .versions
            .iter()
            .filter(|version| version.defined)
            .map(|v| (&v.name, v))
            .collect();
        let mut stale = Vec::from_iter(&report.stale_managers);
        stale.sort_by_key(|row| Reverse(row.entries));
        for (rank, row) in stale.into_iter().enumerate() {
            let standing = match versions.get(&row.version) {
                None => "removed",
                Some(version) if !version.served => "unserved",
                Some(version) if version.deprecated => "deprecated",
                Some(_) => "served",
            };
            let is_named = rank < MAX_STALE_SERIES;
            let version = if is_named || standing != "removed" {
                &row.version
            } else {
                "(other)"
            };
            add(
                &self.stale_entries,
                &[
                    version,
                    standing,
                    if is_named { &row.manager } else { "(other)" },
                ],
                row.entries,
            );
        }
    }
}

fn actor_label(actor: Actor) -> Option<&'static str> {
    match actor {
        Actor::Nobody => None,
        Actor::ClientOwner => Some("client_owner"),
        Actor::ObjectOwner => Some("object_owner"),
        Actor::Author => Some("author"),
        Actor::Administrator => Some("administrator"),
    }
}
