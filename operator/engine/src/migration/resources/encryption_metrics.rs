//! What one API server's metrics show of its EncryptionConfiguration and its keys.

use std::collections::BTreeMap;

use prometheus_parse::{Sample, Scrape, Value};

use crate::cluster::{Cluster, Failure};

const CONFIG: &str = "apiserver_encryption_config_controller_last_config_info";
const OPERATIONS: &str = "apiserver_storage_transformation_operations_total";
const KEY_POLLED: &str = "apiserver_envelope_encryption_key_id_hash_status_last_timestamp_seconds";
const KEY_USED: &str = "apiserver_envelope_encryption_key_id_hash_last_timestamp_seconds";
const BUILD: &str = "kubernetes_build_info";
const STARTED: &str = "process_start_time_seconds";
const WANTED: [&str; 6] = [CONFIG, OPERATIONS, KEY_POLLED, KEY_USED, BUILD, STARTED];
/// The first minor version of Kubernetes that says which file it has loaded.
const NAMES_FILE_FROM: u32 = 34;

/// What one API server says of the file that it has loaded and the keys that it writes with.
#[derive(Clone, Default)]
pub struct EncryptionMetrics {
    /// The hash of the name of the server's Lease. Empty unless it names its file.
    pub id_hash: String,
    pub config_hash: Option<String>,
    started: f64,
    minor: u32,
    /// Counts by plural, which older servers leave empty, and by prefix.
    writes: BTreeMap<(String, String), f64>,
    /// By the name of a KMS v2 provider.
    plugins: BTreeMap<String, KeyIds>,
}

/// When each key of a KMS v2 plugin last had each part, by the hash of its id.
#[derive(Clone, Default)]
pub struct KeyIds {
    polled: Times,
    written: Times,
    read: Times,
}

type Times = BTreeMap<String, f64>;

impl EncryptionMetrics {
    /// From whichever server answers a new connection.
    pub async fn read(cluster: &Cluster) -> Result<Self, Failure> {
        let text = cluster.metrics_of_any_server(&WANTED).await?;
        let text = String::from_utf8_lossy(&text);
        let scrape = Scrape::parse(text.lines().map(|line| Ok(line.to_owned())));
        let mut metrics = Self::default();
        for sample in scrape.into_iter().flat_map(|scrape| scrape.samples) {
            metrics.add(&sample);
        }
        Ok(metrics)
    }

    fn add(&mut self, sample: &Sample) {
        let Value::Untyped(value) = sample.value else {
            return;
        };
        let label = |name| sample.labels.get(name).unwrap_or_default().to_owned();
        let is_write = label("transformation_type") == "to_storage";
        match sample.metric.as_str() {
            CONFIG => {
                (self.id_hash, self.config_hash) = (label("apiserver_id_hash"), Some(label("hash")))
            }
            STARTED => self.started = value,
            BUILD => self.minor = label("minor").trim_end_matches('+').parse().unwrap_or(0),
            OPERATIONS if is_write && label("status") == "OK" => {
                let plural = label("resource").split('.').next().map(str::to_owned);
                let key = (plural.unwrap_or_default(), label("transformer_prefix"));
                *self.writes.entry(key).or_default() += value;
            }
            name @ (KEY_POLLED | KEY_USED) => {
                let keys = self.plugins.entry(label("provider_name")).or_default();
                let times = match (name, is_write) {
                    (KEY_POLLED, _) => &mut keys.polled,
                    (_, true) => &mut keys.written,
                    (_, false) => &mut keys.read,
                };
                times.insert(label("key_id_hash"), value);
            }
            _ => {}
        }
    }

    pub fn is_of_same_process(&self, other: &Self) -> bool {
        // A start is computed from the clock, which can be set meanwhile.
        self.id_hash == other.id_hash && (self.started - other.started).abs() < 2.0
    }

    /// Whether it is known to run with another file, or with none.
    pub fn lacks_file(&self, hash: &str) -> bool {
        let loaded = self.config_hash.as_deref();
        loaded.map_or(self.minor >= NAMES_FILE_FROM, |loaded| loaded != hash)
    }

    pub fn has_written(&self, plural: &str, prefix: &str) -> bool {
        (self.writes).contains_key(&(plural.to_owned(), prefix.to_owned()))
    }

    pub fn prefixes_written_since(&self, earlier: &Self) -> impl Iterator<Item = &String> {
        let all = self.writes.iter();
        all.filter(|(key, count)| earlier.writes.get(key) != Some(count))
            .map(|((_, prefix), _)| prefix)
    }

    pub fn keys_of(&self, plugin: &str) -> Option<&KeyIds> {
        self.plugins.get(plugin)
    }
}

fn latest(times: &Times) -> Option<(&String, &f64)> {
    times.iter().max_by(|a, b| a.1.total_cmp(b.1))
}

impl KeyIds {
    /// The key that the plugin last named as its current one.
    pub fn current(&self) -> Option<&String> {
        latest(&self.polled).map(|(key, _)| key)
    }

    pub fn is_polled_since(&self, earlier: Option<&Self>) -> bool {
        self.current().is_some() && earlier.is_none_or(|earlier| earlier.polled != self.polled)
    }

    /// Whether a sweep since `earlier` can have left no row under another key than the current one.
    ///
    /// A server goes on with the old key until it has made a data key with the new one, and takes
    /// old rows for current meanwhile. So either it wrote with the new key before the sweep, or the
    /// sweep met no old row.
    pub fn was_current_since(&self, earlier: &Self) -> bool {
        let current = self.current();
        let used_another = |now: &Times, then: &Times| {
            (now.iter()).any(|(key, time)| Some(key) != current && then.get(key) != Some(time))
        };
        let had_switched = latest(&earlier.written).map(|(key, _)| key) == current;
        earlier.current() == current
            && !used_another(&self.written, &earlier.written)
            && (had_switched || !used_another(&self.read, &earlier.read))
    }
}
