//! Sends requests within one budget, and retries those that fail for a passing reason.

mod streams;

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    error::Error,
    rc::Rc,
    time::{Duration, SystemTime},
};

use http::header;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::Client;
use serde::de::DeserializeOwned;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use self::streams::WantedLines;
use super::{
    Failure, Source, Verb, admission::MutatingRules, backoff, pace::Pace, requests::BuiltRequest,
    transport::DEADLINE,
};

/// The server gives up first, so that its answer can say why.
const SERVER_DEADLINE: &str = "35s";
/// After decompression, and far above any one object. A larger page is asked for again in smaller
/// pieces.
const MAX_REPLY_BYTES: usize = 16 << 20;
/// For failures that may be particular to one object.
const FEW_TRIES: usize = 3;
/// A server that has just started refuses everyone until it has read the RBAC rules.
const STARTUP: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const MAX_RETRY: Duration = Duration::from_secs(3);

type Request = http::Request<Vec<u8>>;

/// Says how to reach a cluster, how fast to ask it, and how long to retry.
pub struct Connection {
    pub source: Source,
    /// 0 is no limit.
    pub qps: u32,
    /// How long passing failures are retried.
    pub patience: Duration,
}

/// Is told of every request that was sent: what it was, its result, and how long it took.
pub type Observer = Box<dyn Fn(Verb, &'static str, Duration)>;

/// The one way to the API server. Its clones share a request budget, and each can be stopped.
#[derive(Clone)]
pub struct Cluster {
    shared: Rc<Shared>,
    stop: CancellationToken,
    patience: Duration,
}

struct Shared {
    client: Client,
    server: String,
    pace: Pace,
    /// When the server was last unavailable.
    outage: Cell<Option<Instant>>,
    observer: Observer,
    known: Known,
}

/// Answers that serve every CRD of a run.
#[derive(Default)]
pub(super) struct Known {
    pub mutating_rules: Mutex<Option<MutatingRules>>,
    /// The access reviews that were allowed.
    pub rights: RefCell<HashSet<Vec<u8>>>,
}

/// The body of an answer that was a success, and the server's time.
pub struct Reply {
    pub body: Vec<u8>,
    /// The server's clock, which also dates entries.
    pub date: Option<SystemTime>,
}

impl Verb {
    /// The label `verb` in metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Rewrite => "patch",
            Self::DryRun => "dry_run",
            Self::Probe => "probe",
            Self::Rehearsal => "rehearsal",
            Self::Trim => "trim",
            Self::EditCrd => "edit_crd",
            Self::Lease => "lease",
            Self::Report => "report",
            Self::AccessReview => "review",
        }
    }
}

impl Reply {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        serde_json::from_slice(&self.body).map_err(Failure::from)
    }
}

impl Cluster {
    pub async fn connect(
        connection: &Connection,
        observer: Observer,
    ) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let (client, server) = connection.source.connect().await?;
        let shared = Shared {
            client,
            server,
            pace: Pace::new(connection.qps),
            outage: Cell::default(),
            observer,
            known: Known::default(),
        };
        Ok(Self {
            shared: Rc::new(shared),
            stop: CancellationToken::new(),
            patience: connection.patience,
        })
    }

    /// For watches, which go outside the budget.
    pub fn client(&self) -> Client {
        self.shared.client.clone()
    }

    pub(super) fn known(&self) -> &Known {
        &self.shared.known
    }

    pub fn server(&self) -> &str {
        &self.shared.server
    }

    pub fn patience(&self) -> Duration {
        self.patience
    }

    pub fn stop(&self) -> &CancellationToken {
        &self.stop
    }

    /// Once `stop` is cancelled nothing more is sent. A rewrite under way still gets its reply.
    pub fn until(&self, stop: CancellationToken) -> Self {
        Self {
            stop,
            ..self.clone()
        }
    }

    pub fn unstoppable(&self) -> Self {
        self.until(CancellationToken::new())
    }

    /// A wrong address or token is reported at once, not after a minute.
    pub fn first_contact(&self) -> Self {
        Self {
            patience: self.patience.min(Duration::from_secs(2)),
            ..self.clone()
        }
    }

    pub fn without_retries(&self) -> Self {
        Self {
            patience: Duration::ZERO,
            ..self.clone()
        }
    }

    pub(super) async fn send(&self, verb: Verb, request: BuiltRequest) -> Result<Reply, Failure> {
        let request = request?;
        let mut delays = backoff::with_jitter(FIRST_RETRY, MAX_RETRY);
        let started = Instant::now();
        let mut tries = 0;
        let mut delay = Duration::ZERO;
        let mut may_have_landed = false;
        loop {
            let turn = async {
                if !delay.is_zero() {
                    sleep(delay).await;
                }
                self.shared.pace.wait_for_turn().await;
            };
            match self.unless_stopped(turn).await {
                Err(_) if may_have_landed => return Err(Failure::Unconfirmed(None)),
                turn => turn?,
            }
            let attempt = self.send_once(verb, request.clone());
            let result = match verb {
                Verb::Rewrite => attempt.await,
                _ => self.unless_stopped(attempt).await?,
            };
            let failure = match result {
                Ok(reply) => {
                    self.shared.pace.answered();
                    return Ok(reply);
                }
                Err(Failure::Conflict(_)) if may_have_landed => {
                    return Err(Failure::Unconfirmed(None));
                }
                Err(failure) => failure,
            };
            tries += 1;
            delay = delays.next().unwrap_or_default();
            if let Failure::Throttled(wait) = failure {
                delay = delay.max(wait);
                self.shared.pace.throttled(delay);
            }
            if let Failure::Unavailable(_) = failure {
                self.shared.outage.set(Some(Instant::now()));
            }
            may_have_landed |= verb == Verb::Rewrite && failure.can_follow_a_write();
            if !self.is_worth_retrying(&failure, tries) || started.elapsed() + delay > self.patience
            {
                return Err(if may_have_landed {
                    Failure::Unconfirmed(Some(Box::new(failure)))
                } else {
                    failure
                });
            }
        }
    }

    fn is_worth_retrying(&self, failure: &Failure, tries: usize) -> bool {
        match failure {
            Failure::Throttled(_) | Failure::Unavailable(_) | Failure::Unauthorized => true,
            Failure::Forbidden(_) => {
                let outage = self.shared.outage.get();
                outage.is_some_and(|at| at.elapsed() < STARTUP)
            }
            Failure::ConversionRefused(_)
            | Failure::ConversionDown(_)
            | Failure::AdmissionDown(..)
            | Failure::Internal(..)
            | Failure::PathGone => tries < FEW_TRIES,
            _ => false,
        }
    }

    pub fn check_running(&self) -> Result<(), Failure> {
        if self.stop.is_cancelled() {
            Err(Failure::Stopped)
        } else {
            Ok(())
        }
    }

    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => Err(Failure::Stopped),
            done = work => Ok(done),
        }
    }

    /// Outside the budget, and with no retry.
    pub(super) async fn send_once(&self, verb: Verb, request: Request) -> Result<Reply, Failure> {
        let started = Instant::now();
        let timed_out = |_| Err(Failure::Unavailable("no answer in time".to_owned()));
        let result = timeout(DEADLINE, self.exchange(request))
            .await
            .unwrap_or_else(timed_out);
        (self.shared.observer)(
            verb,
            result.as_ref().map_or_else(Failure::label, |_| "ok"),
            started.elapsed(),
        );
        result
    }

    async fn exchange(&self, mut request: Request) -> Result<Reply, Failure> {
        // kube has no parameter for the server's deadline.
        let separator = if request.uri().query().is_some() {
            '&'
        } else {
            '?'
        };
        let uri = format!("{}{separator}timeout={SERVER_DEADLINE}", request.uri());
        *request.uri_mut() = uri.parse().map_err(|error| Failure::unreachable(&error))?;
        let wanted = request.extensions().get::<WantedLines>().copied();
        let response = self
            .shared
            .client
            .send(request.map(Into::into))
            .await
            .map_err(|error| Failure::unreachable(&error))?;
        let (head, body) = response.into_parts();
        let body: Vec<u8> = match wanted.filter(|_| head.status.is_success()) {
            Some(wanted) => wanted.read(body).await?,
            None => match Limited::new(body, MAX_REPLY_BYTES).collect().await {
                Ok(body) => body.to_bytes().into(),
                Err(error) if error.is::<LengthLimitError>() => return Err(Failure::ReplyTooLarge),
                Err(error) => return Err(Failure::unreachable(&*error)),
            },
        };
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        if !head.status.is_success() {
            let retry_after = header(header::RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
            return Err(Failure::classify(head.status.as_u16(), retry_after, &body));
        }
        let date = header(header::DATE).and_then(|date| {
            jiff::fmt::rfc2822::DateTimeParser::new()
                .parse_timestamp(date)
                .ok()
        });
        Ok(Reply {
            body,
            date: date.map(SystemTime::from),
        })
    }
}
