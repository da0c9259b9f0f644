//! Why an edit is not made, and the loop that plans it anew while others write first.

use restow_core::findings::{Finding, PathList, Severity};

use super::Writer;
use crate::{assess::Interruption, cluster::Failure};

const CONFLICT_TRIES: usize = 8;

/// Why an edit of an object was not made, or not finished.
#[derive(Debug)]
pub enum WriteError {
    /// Someone else wrote first.
    Stale,
    /// The edit has landed, and someone else wrote before restow had seen that.
    Overtaken,
    /// The dry run through this version came back without these values.
    WouldLoseValues {
        through: String,
        paths: PathList,
    },
    WouldLoseEntries,
    /// By validation or admission.
    Refused {
        cause: String,
    },
    /// The edit has landed, but the status or the entries are not yet as they must be.
    Unfinished,
    /// Damage is among these.
    Blocked(Vec<Finding>),
    Failed(Failure),
}

impl From<Failure> for WriteError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Conflict(_) => Self::Stale,
            Failure::Denied(..)
            | Failure::Invalid(_)
            | Failure::TooLarge
            | Failure::NamespaceGone => Self::Refused {
                cause: failure.to_string(),
            },
            _ => Self::Failed(failure),
        }
    }
}

impl From<Finding> for WriteError {
    fn from(finding: Finding) -> Self {
        Self::Blocked(vec![finding])
    }
}

impl From<Interruption> for WriteError {
    fn from(interruption: Interruption) -> Self {
        match interruption {
            Interruption::Stale | Interruption::NeedsDryRun => Self::Stale,
            Interruption::Blocked(finding) => finding.into(),
            Interruption::Failed(failure) => failure.into(),
        }
    }
}

impl WriteError {
    /// For the errors that a command has no words of its own for. A stop is no finding.
    pub fn into_findings(self) -> Vec<Finding> {
        match self {
            Self::Blocked(findings) => findings,
            Self::Failed(Failure::Stopped) => Vec::new(),
            Self::Failed(failure) => vec![failure.finding()],
            Self::Refused { cause } => vec![Finding::RequestFailed { cause }],
            _ => vec![Finding::Contended],
        }
    }

    fn stops_run(&self) -> bool {
        let stops = |finding: &Finding| finding.severity() >= Severity::StopsSweep;
        match self {
            Self::Blocked(findings) => findings.iter().any(stops),
            Self::Failed(failure) => matches!(failure, Failure::EtcdFull),
            _ => false,
        }
    }
}

impl Writer<'_> {
    /// `attempt` reads one object, edits it if that is due, and gives whether it was. What would
    /// hit the next object too stops the run.
    pub async fn until_no_conflict(
        &self,
        attempt: impl AsyncFn() -> Result<bool, WriteError>,
    ) -> Result<bool, WriteError> {
        let mut has_landed = false;
        for _ in 0..CONFLICT_TRIES {
            match attempt().await {
                Ok(was_due) => return Ok(was_due || has_landed),
                Err(WriteError::Stale | WriteError::Failed(Failure::Deleted)) => {}
                Err(WriteError::Overtaken) => has_landed = true,
                Err(error) => {
                    if error.stops_run() {
                        self.cluster.stop().cancel();
                    }
                    return Err(error);
                }
            }
        }
        Err(WriteError::Stale)
    }
}
