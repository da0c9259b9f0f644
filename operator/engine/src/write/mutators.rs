//! Whether a mutating webhook or policy can change this resource's objects during a write.

use std::{cell::Cell, rc::Rc, time::Duration};

use restow_core::model::Resource;
use tokio::time::Instant;

use crate::cluster::Cluster;

/// One can be installed in the middle of a sweep.
const LOOK_EVERY: Duration = Duration::from_secs(10);

/// Knows whether mutating admission can change a resource's objects, and looks again now and then.
pub struct Mutators {
    cluster: Cluster,
    resource: Rc<Resource>,
    /// What another sweep has seen before this one began does not count.
    began: Instant,
    has_shown_itself: Cell<bool>,
}

impl Mutators {
    pub fn new(cluster: &Cluster, resource: Rc<Resource>) -> Self {
        Self {
            // A look that fails only costs dry runs, so it is not worth waiting for.
            cluster: cluster.without_retries(),
            resource,
            began: Instant::now(),
            has_shown_itself: Cell::new(false),
        }
    }

    /// Also true if restow cannot look.
    pub async fn can_match(&self) -> bool {
        let since = self.began + self.began.elapsed().saturating_sub(LOOK_EVERY);
        self.has_shown_itself.get() || self.cluster.may_be_mutated(&self.resource, since).await
    }

    /// The same, by a look that begins now, also once the run is stopped.
    pub async fn can_match_now(&self) -> bool {
        let (cluster, now) = (self.cluster.unstoppable(), Instant::now());
        self.has_shown_itself.get() || cluster.may_be_mutated(&self.resource, now).await
    }

    /// A reply has shown a change that no listed rule explains. Not all admission is in the API.
    pub fn note_change(&self) {
        self.has_shown_itself.set(true);
    }
}
