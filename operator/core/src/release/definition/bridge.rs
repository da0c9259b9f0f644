//! The CRD that lies between the cluster's and the release's.

use serde_json::json;

use super::{
    Definition, drop_descriptions,
    free_form::has_default,
    widening::{lend, widen},
};

/// Below etcd's limit, at which the server would drop the CRD's own entries.
const MAX_BYTES: usize = 1_400_000;

impl Definition {
    /// Stores and serves the release's storage version, beside all of today's versions.
    ///
    /// Without a webhook, those get its fields too. A write that holds a field which an entry's
    /// version lacks, even as a default, would erase all the object's entries.
    pub fn with_storage_of(&self, release: &Self) -> Self {
        let mut bridge = self.without_marks_of_trial();
        let mut stored = release
            .version(release.storage())
            .cloned()
            .unwrap_or_default();
        stored["served"] = json!(true);
        if has_default(&stored["schema"]) {
            bridge = bridge.with_free_form_versions();
        }
        bridge.edit_versions(|versions| {
            for version in versions {
                version["storage"] = json!(false);
                if !self.has_webhook() {
                    lend(version, &stored);
                }
            }
        });
        bridge.put_version(stored);
        bridge.within_size_limit()
    }

    /// Goes back from the release's CRD to the one before its install. The versions, fields and
    /// webhook that the release has added stay, since a client may have used them already.
    pub fn put_back_to(&self, earlier: &Self) -> Self {
        let mut back = self.clone();
        for version in earlier.without_readable().versions() {
            let mut version = version.clone();
            if let Some(released) = version["name"].as_str().and_then(|name| self.version(name)) {
                widen(&mut version, released);
                version["served"] = json!(version["served"] == true || released["served"] == true);
            }
            back.put_version(version);
        }
        if !self.has_webhook() {
            back.0["spec"]["conversion"] = earlier.0["spec"]["conversion"].clone();
        }
        back.within_size_limit()
    }

    pub fn is_too_large(&self) -> bool {
        self.0.to_string().len() > MAX_BYTES
    }

    /// Two large versions may fit only without their descriptions. The release brings its own.
    pub(super) fn within_size_limit(mut self) -> Self {
        if self.is_too_large() {
            drop_descriptions(&mut self.0);
        }
        self
    }
}
