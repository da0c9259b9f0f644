//! The HTTP client. It loads the credentials again when the server refuses them, so that they can
//! rotate.

use std::{path::PathBuf, sync::Arc, time::Duration};

use http::{HeaderValue, Request, Response, StatusCode, Uri, header};
use kube::{
    Client, Config,
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};
use tower::BoxError;

pub const DEADLINE: Duration = Duration::from_secs(40);
/// Longer than a watch lasts. It ends a watcher's list whose body has stalled.
const SILENCE: Duration = Duration::from_secs(300);
/// Loading can run a credential plugin.
const RELOAD_EVERY: Duration = Duration::from_secs(1);

/// Where the address and the credentials come from.
#[derive(Clone)]
pub struct Source {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

struct Transport {
    source: Source,
    server: Uri,
    /// The client, and when its credentials were loaded.
    current: Mutex<(Client, Instant)>,
}

impl Source {
    async fn load(&self) -> Result<Config, BoxError> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        let mut config = match &self.kubeconfig {
            Some(path) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
            }
            None if options.context.is_some() => Config::from_kubeconfig(&options).await?,
            None => Config::infer().await?,
        };
        // The built-in retries would go on for minutes, outside the budget.
        config.default_retry = false;
        (config.connect_timeout, config.read_timeout) =
            (Some(Duration::from_secs(10)), Some(SILENCE));
        let agent = HeaderValue::from_static(concat!("restow/", env!("CARGO_PKG_VERSION")));
        config.headers.push((header::USER_AGENT, agent));
        Ok(config)
    }

    /// Names the current context, since someone may switch to another while restow runs.
    fn pinned(&self) -> Self {
        let kubeconfig = || {
            self.kubeconfig
                .as_ref()
                .map_or_else(Kubeconfig::read, Kubeconfig::read_from)
                .ok()
        };
        Self {
            context: self
                .context
                .clone()
                .or_else(|| kubeconfig()?.current_context),
            ..self.clone()
        }
    }

    /// The client, and the server's address.
    pub async fn connect(&self) -> Result<(Client, String), BoxError> {
        let config = self.load().await?;
        let (server, namespace) = (config.cluster_url.clone(), config.default_namespace.clone());
        let current = Mutex::new((Client::try_from(config)?, Instant::now()));
        let transport = Arc::new(Transport {
            source: self.pinned(),
            server: server.clone(),
            current,
        });
        let service = tower::service_fn(move |request| transport.clone().send(request));
        Ok((Client::new(service, namespace), server.to_string()))
    }
}

impl Transport {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let client = self.current.lock().await.0.clone();
        let response = timeout(DEADLINE, client.send(request))
            .await
            .map_err(|_| "no answer in time")??;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.reload().await;
        }
        Ok(response)
    }

    /// What a sweep has proved holds for one cluster, so credentials for another address are not
    /// taken.
    async fn reload(&self) {
        let (client, loaded) = &mut *self.current.lock().await;
        if loaded.elapsed() < RELOAD_EVERY {
            return;
        }
        let config = self
            .source
            .load()
            .await
            .ok()
            .filter(|config| config.cluster_url == self.server);
        if let Some(fresh) = config.and_then(|config| Client::try_from(config).ok()) {
            *client = fresh;
        }
        *loaded = Instant::now();
    }
}
