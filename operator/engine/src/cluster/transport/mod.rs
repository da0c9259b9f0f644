//! The HTTP client. It loads the credentials again when they expire or the server refuses them, so
//! that they can rotate.
//!
//! The client library's errors can quote a kubeconfig, a proxy's password or a plugin's output, so
//! none leaves this module as it is.

mod authority;
mod credentials;
mod kubeconfig;
mod kubeconfig_file;
mod oidc;
mod plugin;
mod proxy;
mod stack;

use std::{error::Error, iter::successors, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::StreamExt;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, BodyStream, StreamBody, combinators::UnsyncBoxBody};
use kube::{Client, Config, client::Body};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};
use tower::BoxError;

use self::{credentials::Credentials, kubeconfig::Destination};

pub use self::kubeconfig::Source;

pub const DEADLINE: Duration = Duration::from_secs(40);
/// Longer than a watch lasts. It ends a watcher's list whose body has stalled.
const SILENCE: Duration = Duration::from_secs(300);
/// Loading can run a credential plugin.
const RELOAD_EVERY: Duration = Duration::from_secs(1);
/// After decompression. It is for the watchers, since other replies have a lower one.
const MAX_BODY_BYTES: usize = 64 << 20;

/// Marks a request whose reply is read line by line, and so may have any number of them.
#[derive(Clone, Copy)]
pub struct Streamed;

type BoundedBody = UnsyncBoxBody<Bytes, BoxError>;

struct Transport {
    source: Source,
    current: Mutex<Session>,
}

/// A client, for as long as its credentials last.
struct Session {
    destination: Destination,
    client: Client,
    loaded: Instant,
    expires: Option<Instant>,
}

impl Source {
    /// The client, and the server's address.
    pub async fn connect(&self) -> Result<(Client, String), BoxError> {
        let destination = self.load()?;
        // Someone may switch to another context while restow runs.
        let source = Self {
            context: destination.context.clone(),
            ..self.clone()
        };
        let Config {
            cluster_url,
            default_namespace,
            ..
        } = destination.config.clone();
        let current = Mutex::new(Session::open(destination).await?);
        let transport = Arc::new(Transport { source, current });
        let service = tower::service_fn(move |request| transport.clone().send(request));
        let client = Client::new(service, default_namespace);
        Ok((client, cluster_url.to_string()))
    }
}

impl Session {
    async fn open(destination: Destination) -> Result<Self, String> {
        let mut config = destination.config.clone();
        let loading = Credentials::load(config.auth_info, destination.user.clone());
        let Credentials { user, lifetime } = loading.await?;
        config.auth_info = user;
        config.connect_timeout = Some(Duration::from_secs(10));
        config.read_timeout = Some(SILENCE);
        let agent = HeaderValue::from_static(concat!("restow/", env!("CARGO_PKG_VERSION")));
        config.headers.push((header::USER_AGENT, agent));
        let loaded = Instant::now();
        Ok(Self {
            client: stack::client(&config)?,
            destination,
            loaded,
            expires: lifetime.and_then(|lifetime| loaded.checked_add(lifetime)),
        })
    }

    /// What a sweep has proved holds for one cluster, so credentials for another address are not
    /// taken. Then, or if the kubeconfig was a pipe, those of the first reading are renewed.
    async fn reload(&mut self, source: &Source) -> Result<(), String> {
        if self.loaded.elapsed() < RELOAD_EVERY {
            return Ok(());
        }
        let server = &self.destination.config.cluster_url;
        let fresh = source.load_again();
        let fresh = fresh.filter(|fresh| fresh.config.cluster_url == *server);
        let opened = Self::open(fresh.unwrap_or_else(|| self.destination.clone())).await;
        self.loaded = Instant::now();
        *self = opened?;
        Ok(())
    }
}

impl Transport {
    async fn send(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> Result<Response<BoundedBody>, BoxError> {
        let is_watch = (request.uri().query()).is_some_and(|query| query.contains("watch=true"));
        let is_streamed = is_watch || request.extensions().get::<Streamed>().is_some();
        let (client, proxy) = self.client().await;
        let response = match timeout(DEADLINE, client.send(request)).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => Err(match error.source().and_then(|it| it.downcast_ref()) {
                Some(about_credentials) => credentials::explain_auth(about_credentials),
                None => format!("{}{proxy}", root_cause(&error)),
            })?,
            Err(_) => Err(format!("no answer in time{proxy}"))?,
        };
        if response.status() == StatusCode::UNAUTHORIZED {
            self.reload(&mut *self.current.lock().await).await;
        }
        Ok(response.map(|body| bounded(body, is_streamed)))
    }

    /// With the words for its proxy, if it has one.
    async fn client(&self) -> (Client, String) {
        let session = &mut *self.current.lock().await;
        if session.expires.is_some_and(|at| at <= Instant::now()) {
            self.reload(session).await;
        }
        let proxy = session.destination.config.proxy_url.as_ref();
        let proxy = proxy.map(|url| format!(" (through the proxy {})", proxy::address(url)));
        (session.client.clone(), proxy.unwrap_or_default())
    }

    /// If it fails, the old credentials stay, and the server says whether they still do.
    async fn reload(&self, session: &mut Session) {
        if let Err(error) = session.reload(&self.source).await {
            tracing::warn!(error, "cannot renew the credentials");
        }
    }
}

fn root_cause(error: &dyn Error) -> String {
    let chain = successors(Some(error), |&error| error.source());
    chain.last().unwrap_or(error).to_string()
}

/// Fails once the body, or one line of a streamed one, is too long.
fn bounded(body: Body, is_streamed: bool) -> BoundedBody {
    let mut length = 0;
    let frames = BodyStream::new(body).map(move |frame| {
        let frame = frame?;
        let data = frame.data_ref().map_or(&[][..], |data| data);
        length += data.len();
        if length > MAX_BODY_BYTES {
            return Err("the reply is too large".into());
        }
        if is_streamed && let Some(rest) = data.iter().rev().position(|byte| *byte == b'\n') {
            length = rest;
        }
        Ok(frame)
    });
    StreamBody::new(frames).boxed_unsync()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_body_that_is_too_long_fails() {
        let read = async |length| bounded(vec![b' '; length].into(), true).collect().await;

        assert!(read(MAX_BODY_BYTES).await.is_ok() && read(MAX_BODY_BYTES + 1).await.is_err());
    }
}
