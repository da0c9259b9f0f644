//! The layers of the HTTP client. kube's own builder has the same, but takes no other check of the
//! server's certificate.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri};
use hyper::rt::{Read, Write};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{
        Builder,
        connect::{
            Connection, HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use percent_encoding::percent_decode_str;
use tower::{BoxError, Service, ServiceBuilder};
use tower_http::decompression::DecompressionLayer;

use super::{authority::Authority, credentials::explain};

pub fn client(config: &Config) -> Result<Client, String> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let Some(proxy) = &config.proxy_url else {
        return over(tcp, config);
    };
    if proxy
        .scheme_str()
        .is_some_and(|it| it.starts_with("socks5"))
    {
        return over(SocksV5::new(proxy.clone(), tcp), config);
    }
    let to_proxy = config.rustls_https_connector_with_connector(tcp);
    let mut tunnel = Tunnel::new(proxy.clone(), to_proxy.map_err(|error| explain(&error))?);
    if let Some(header) = proxy_authorization(proxy) {
        tunnel = tunnel.with_auth(header);
    }
    over(tunnel, config)
}

fn proxy_authorization(proxy: &Uri) -> Option<HeaderValue> {
    let (user, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let encoded = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(user)));
    format!("Basic {encoded}").parse().ok()
}

fn over<C>(connector: C, config: &Config) -> Result<Client, String>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: std::error::Error + Send + Sync + 'static,
{
    let explained = |error| explain(&error);
    let mut tls = config.rustls_client_config().map_err(explained)?;
    // A pod's authority is a file, which kube reads again as it rotates.
    if let Some(certificates) = &config.root_cert
        && !config.accept_invalid_certs
        && config.root_cert_file.is_none()
    {
        let authority = Authority::of(certificates, tls.crypto_provider().clone())?;
        tls.dangerous()
            .set_certificate_verifier(Arc::new(authority));
    }
    let mut https = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = name
            .try_into()
            .map_err(|_| "tls-server-name is not a host name")?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let mut connector = TimeoutConnector::new(https.enable_http1().wrap_connector(connector));
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(config.read_timeout);
    connector.set_write_timeout(config.write_timeout);
    connector.set_reset_reader_on_write(config.reset_reader_on_write);
    let pool = Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(DecompressionLayer::new().gzip(!config.disable_compression))
        .option_layer(config.auth_layer().map_err(explained)?)
        .layer(config.extra_headers_layer().map_err(explained)?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(Client::new(service, &config.default_namespace))
}
