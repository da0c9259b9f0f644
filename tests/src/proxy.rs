//! Stands between restow and the real API server, so that a scenario can act at an exact moment of
//! a sweep.

use std::{
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use axum::{Router, body::Body, response::Response};
use axum_server::Handle;
use http_body_util::BodyExt;

use crate::{
    Api, RUNTIME, Reply, Request,
    plane::{free_port, identity::IDENTITY},
    webhook::serve_tls,
};

pub struct Proxy {
    pub url: String,
    revoked: Revoked,
    handle: Handle<SocketAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Forward,
    /// The server gets the request, and the connection breaks before its reply.
    LoseReply,
    /// The connection breaks before the server gets the request.
    Drop,
    Hang,
}

enum Decision {
    Relay(Fate),
    Answer(Reply),
}

/// It is given the headers that say what the body is, and what the reply should be.
type Decide = dyn Fn(&Request, &[(&str, &str)]) -> Decision + Send + Sync;
/// Values of the `Authorization` header.
type Revoked = Arc<Mutex<Vec<String>>>;

impl Proxy {
    /// `decide` sees each request before the server does, and may block.
    pub fn to(api: &Api, decide: impl Fn(&Request) -> Fate + Send + Sync + 'static) -> Self {
        Self::start(
            api,
            Arc::new(move |request, _| Decision::Relay(decide(request))),
        )
    }

    /// Where `answer` gives a reply, the server does not get the request.
    pub fn answering(
        api: &Api,
        answer: impl Fn(&Request, &[(&str, &str)]) -> Option<Reply> + Send + Sync + 'static,
    ) -> Self {
        let decide = move |request: &Request, headers: &[(&str, &str)]| {
            answer(request, headers).map_or(Decision::Relay(Fate::Forward), Decision::Answer)
        };
        Self::start(api, Arc::new(decide))
    }

    fn start(api: &Api, decide: Arc<Decide>) -> Self {
        let mut config = kube::Config::new(api.url.parse().unwrap());
        (config.root_cert, config.default_retry) = (Some(vec![IDENTITY.der.clone()]), false);
        let client = RUNTIME
            .block_on(async { kube::Client::try_from(config) })
            .unwrap();

        let (revoked, port) = (Revoked::default(), free_port());
        let refused = revoked.clone();
        let handler = async move |request| {
            relay(client, decide, refused, request)
                .await
                .unwrap_or_else(broken)
        };
        let handle = serve_tls(port, Router::new().fallback(handler));
        Self {
            url: format!("https://127.0.0.1:{port}"),
            revoked,
            handle,
        }
    }

    /// From now on the server answers this token with 401.
    pub fn revoke(&self, token: &str) {
        self.revoked.lock().unwrap().push(format!("Bearer {token}"));
    }

    /// Does `act` once, before the `nth` matching request, counted from 1. Other requests wait for
    /// it.
    pub fn before(
        api: &Api,
        nth: usize,
        matches: fn(&Request) -> bool,
        act: impl FnOnce() + Send + 'static,
    ) -> Self {
        let (seen, act) = (AtomicUsize::new(0), Mutex::new(Some(act)));
        Self::to(api, move |request| {
            let mut act = act.lock().unwrap();
            if matches(request) && seen.fetch_add(1, Ordering::Relaxed) + 1 == nth {
                act.take().into_iter().for_each(|act| act());
            }
            Fate::Forward
        })
    }
}

async fn relay(
    client: kube::Client,
    decide: Arc<Decide>,
    revoked: Revoked,
    request: http::Request<Body>,
) -> Option<Response> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await.ok()?.to_bytes();
    head.uri = head.uri.path_and_query()?.clone().into();
    let seen = Request {
        verb: head.method.as_str().to_lowercase(),
        uri: head.uri.to_string(),
        user_agent: String::new(),
        body: serde_json::from_slice(&body).unwrap_or_default(),
        code: 0,
        time: jiff::Timestamp::now(),
    };
    let headers = head.headers.clone();
    let decision = tokio::task::spawn_blocking(move || {
        let header = |name| Some((name, headers.get(name)?.to_str().ok()?));
        decide(
            &seen,
            &Vec::from_iter(["content-type", "accept"].into_iter().filter_map(header)),
        )
    });
    let fate = match decision.await.ok()? {
        Decision::Relay(fate) => fate,
        Decision::Answer(Reply { code, body }) => {
            return Response::builder()
                .status(code)
                .body(body.to_string().into())
                .ok();
        }
    };
    match fate {
        Fate::Drop => return None,
        Fate::Hang => std::future::pending().await,
        Fate::Forward | Fate::LoseReply => {}
    }
    if revoked
        .lock()
        .unwrap()
        .iter()
        .any(|token| head.headers["authorization"] == token)
    {
        head.headers.insert(
            "authorization",
            http::HeaderValue::from_static("Bearer revoked"),
        );
    }
    head.version = http::Version::HTTP_11;
    let response = client
        .send(http::Request::from_parts(head, body.into()))
        .await
        .ok()?;
    (fate == Fate::Forward).then(|| response.map(Body::new))
}

/// A body that fails makes the HTTP server break the connection.
fn broken() -> Response {
    Response::new(Body::from_stream(futures::stream::iter([
        Err::<Vec<u8>, _>(std::io::Error::other("broken")),
    ])))
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.handle.shutdown();
    }
}
