//! Whether a mutating webhook or policy can change this resource's objects during a write.

use std::{cell::Cell, rc::Rc, time::Duration};

use restow_core::{model::Resource, rewrite::can_match};
use tokio::{sync::Mutex, time::Instant};

use crate::cluster::Cluster;

/// One can be installed in the middle of a sweep.
const LOOK_EVERY: Duration = Duration::from_secs(10);

/// Knows whether mutating admission can change a resource's objects, and looks again now and then.
pub struct Mutators {
    cluster: Cluster,
    resource: Rc<Resource>,
    /// The last answer, and when it was given.
    last_look: Mutex<Option<(bool, Instant)>>,
    has_shown_itself: Cell<bool>,
}

impl Mutators {
    pub fn new(cluster: &Cluster, resource: Rc<Resource>) -> Self {
        Self {
            // A look that fails only costs dry runs, so it is not worth waiting for.
            cluster: cluster.without_retries(),
            resource,
            last_look: Mutex::new(None),
            has_shown_itself: Cell::new(false),
        }
    }

    /// Also true if restow cannot look.
    pub async fn can_match(&self) -> bool {
        self.has_shown_itself.get() || self.look(&self.cluster, LOOK_EVERY).await
    }

    /// The same, by a look that begins now, also once the run is stopped.
    pub async fn can_match_now(&self) -> bool {
        self.has_shown_itself.get() || self.look(&self.cluster.unstoppable(), Duration::ZERO).await
    }

    async fn look(&self, cluster: &Cluster, max_age: Duration) -> bool {
        let mut last_look = self.last_look.lock().await;
        if let Some((answer, _)) = last_look.filter(|(_, at)| at.elapsed() < max_age) {
            return answer;
        }
        let answer = match cluster.mutating_rules().await {
            Ok(rules) => rules.iter().any(|rule| can_match(rule, &self.resource)),
            Err(_) => true,
        };
        *last_look = Some((answer, Instant::now()));
        answer
    }

    /// A reply has shown a change that no listed rule explains. Not all admission is in the API.
    pub fn note_change(&self) {
        self.has_shown_itself.set(true);
    }
}
