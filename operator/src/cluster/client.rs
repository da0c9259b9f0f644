//! Sends requests within one budget, and retries those that fail for a passing reason.

use std::{
    cell::Cell,
    error::Error,
    rc::Rc,
    time::{Duration, SystemTime},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use http::{Method, Request, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::Client;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Failure, Source, pace::Pace, transport::DEADLINE};

/// The server gives up first, so that its answer can say why.
const SERVER_DEADLINE: &str = "35s";
/// Far above any one object. A larger page is asked for again in smaller pieces.
const MAX_REPLY_BYTES: usize = 16 << 20;
/// For failures that may be particular to one object.
const FEW_TRIES: usize = 3;
/// A server that has just started refuses everyone until it has read the RBAC rules.
const STARTUP: Duration = Duration::from_secs(30);
const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

pub struct Connection {
    pub source: Source,
    /// 0 is no limit.
    pub qps: u32,
    /// How long passing failures are retried.
    pub patience: Duration,
}

/// Is told of every request that was sent: what it was, its result, and how long it took.
pub type Observer = Box<dyn Fn(&ApiRequest, &'static str, Duration)>;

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
}

pub struct ApiRequest {
    /// A label for metrics.
    pub verb: &'static str,
    /// It changes a custom resource.
    pub is_rewrite: bool,
    method: Method,
    uri: String,
    accept: &'static str,
    body: Option<(&'static str, Vec<u8>)>,
}

pub struct Reply {
    pub body: Vec<u8>,
    /// The server's clock, which also dates entries.
    pub date: Option<SystemTime>,
}

impl ApiRequest {
    pub fn new(verb: &'static str, method: Method, segments: &[&str]) -> Self {
        let path: String = segments
            .iter()
            .map(|segment| format!("/{}", utf8_percent_encode(segment, PATH_SEGMENT)))
            .collect();
        let uri = format!("{path}?timeout={SERVER_DEADLINE}");
        Self {
            verb,
            is_rewrite: false,
            method,
            uri,
            accept: "application/json",
            body: None,
        }
    }

    pub fn query(mut self, name: &str, value: &str) -> Self {
        self.uri = form_urlencoded::Serializer::for_suffix(self.uri, 0)
            .append_pair(name, value)
            .finish();
        self
    }

    pub fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    pub fn body(self, content_type: &'static str, body: &Value) -> Self {
        Self {
            body: Some((content_type, body.to_string().into_bytes())),
            ..self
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

    pub async fn send(&self, call: &ApiRequest) -> Result<Reply, Failure> {
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100));
        let mut delays = backoff
            .with_max_delay(Duration::from_secs(3))
            .with_jitter()
            .without_max_times()
            .build();
        let (started, mut tries, mut may_have_landed) = (Instant::now(), 0, false);
        loop {
            self.unless_stopped(self.shared.pace.wait_for_turn())
                .await?;
            let result = if call.is_rewrite {
                self.once(call).await
            } else {
                self.unless_stopped(self.once(call)).await?
            };
            let failure = match result {
                Ok(reply) => {
                    self.shared.pace.answered();
                    return Ok(reply);
                }
                Err(Failure::Conflict(_)) if may_have_landed => return Err(Failure::Unconfirmed),
                Err(failure) => failure,
            };
            tries += 1;
            let mut delay = delays.next().unwrap_or_default();
            match failure {
                Failure::Throttled(wait) => {
                    delay = delay.max(wait);
                    self.shared.pace.throttled(delay);
                }
                Failure::Unavailable(_) => self.shared.outage.set(Some(Instant::now())),
                Failure::Unauthorized => {}
                Failure::Forbidden(_)
                    if self
                        .shared
                        .outage
                        .get()
                        .is_some_and(|at| at.elapsed() < STARTUP) => {}
                Failure::Conversion { .. }
                | Failure::AdmissionDown(_)
                | Failure::Internal(_)
                | Failure::PathGone
                    if tries < FEW_TRIES => {}
                _ => return Err(failure),
            }
            if started.elapsed() + delay > self.patience {
                return Err(failure);
            }
            may_have_landed |= call.is_rewrite && !matches!(failure, Failure::Throttled(_));
            self.unless_stopped(sleep(delay)).await?;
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
    pub(super) async fn once(&self, call: &ApiRequest) -> Result<Reply, Failure> {
        let started = Instant::now();
        let timed_out = |_| Err(Failure::Unavailable("no answer in time".to_owned()));
        let result = timeout(DEADLINE, self.exchange(call))
            .await
            .unwrap_or_else(timed_out);
        (self.shared.observer)(
            call,
            result.as_ref().map_or_else(Failure::label, |_| "ok"),
            started.elapsed(),
        );
        result
    }

    async fn exchange(&self, call: &ApiRequest) -> Result<Reply, Failure> {
        let mut request = Request::builder()
            .method(&call.method)
            .uri(&call.uri)
            .header(header::ACCEPT, call.accept);
        if let Some((content_type, _)) = call.body {
            request = request.header(header::CONTENT_TYPE, content_type);
        }
        let body = call
            .body
            .as_ref()
            .map(|(_, body)| body.clone())
            .unwrap_or_default();
        let request = request
            .body(body.into())
            .map_err(|error| Failure::unreachable(&error))?;
        let response = self
            .shared
            .client
            .send(request)
            .await
            .map_err(|error| Failure::unreachable(&error))?;
        let (head, body) = response.into_parts();
        let body: Vec<u8> = match Limited::new(body, MAX_REPLY_BYTES).collect().await {
            Ok(body) => body.to_bytes().into(),
            Err(error) if error.is::<LengthLimitError>() => return Err(Failure::ReplyTooLarge),
            Err(error) => return Err(Failure::unreachable(&*error)),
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
