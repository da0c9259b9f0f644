//! Exchanges a refresh token at the issuer.

use std::{env, fs};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Request, Uri, header, request::Builder};
use http_body_util::{BodyExt, Limited};
use kube::{Client, Config};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::timeout;

use super::{Settings, setting};
use crate::cluster::transport::{DEADLINE, authority::certificates, proxy, root_cause};

const MAX_REPLY_BYTES: usize = 1 << 20;

/// The tokens that an issuer gives for a refresh token.
#[derive(Deserialize)]
pub struct Issued {
    pub id_token: Option<String>,
    pub refresh_token: Option<String>,
}

#[derive(Deserialize)]
struct Discovery {
    token_endpoint: String,
}

/// It blocks, and has a runtime of its own, since restow's may be shutting down.
pub fn exchange(settings: &Settings, refresh_token: &str) -> Result<Issued, String> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().map_err(|it| it.to_string())?;
    runtime.block_on(ask(settings, refresh_token))
}

async fn ask(settings: &Settings, refresh_token: &str) -> Result<Issued, String> {
    let required = |key| setting(settings, key).ok_or(format!("the user has no {key}"));
    let (issuer, client) = (required("idp-issuer-url")?, required("client-id")?);
    let secret = setting(settings, "client-secret").unwrap_or_default();
    let well_known = issuer.trim_end_matches('/').to_owned() + "/.well-known/openid-configuration";
    let discovery = send(settings, Request::get(well_known), String::new());
    let Discovery { token_endpoint } = discovery.await??;

    let post = || {
        Request::post(&token_endpoint)
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
    };
    let form = |more: &[(&str, &str)]| {
        form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "refresh_token")
            .append_pair("refresh_token", refresh_token)
            .extend_pairs(more.iter().filter(|(_, value)| !value.is_empty()))
            .finish()
    };
    let escaped = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
    let basic = BASE64_STANDARD.encode([client, secret].map(escaped).join(":"));
    // Some issuers want the client in the header, and others in the form. kubectl tries both too.
    let in_header = post().header(header::AUTHORIZATION, format!("Basic {basic}"));
    match send(settings, in_header, form(&[])).await? {
        Ok(issued) => Ok(issued),
        Err(_) => {
            let in_form = form(&[("client_id", client), ("client_secret", secret)]);
            send(settings, post(), in_form).await?
        }
    }
}

/// The inner error is the issuer's refusal. No error quotes a reply.
async fn send<T: DeserializeOwned>(
    settings: &Settings,
    request: Builder,
    body: String,
) -> Result<Result<T, String>, String> {
    let request = request.body(body.into_bytes().into());
    let mut request = request.map_err(|_| "the issuer's address is not a URL")?;
    let client = client_for(request.uri(), settings)?;
    let path = request.uri().path_and_query().cloned();
    *request.uri_mut() = path.map(Uri::from).unwrap_or_default();
    let exchange = async {
        let response = client.send(request).await.map_err(|it| root_cause(&it))?;
        if !response.status().is_success() {
            return Ok(Err(format!("the issuer answered {}", response.status())));
        }
        let body = Limited::new(response.into_body(), MAX_REPLY_BYTES);
        let body = body.collect().await.map_err(|it| root_cause(&*it))?;
        let parsed = serde_json::from_slice(&body.to_bytes());
        Ok(Ok(parsed.map_err(|_| "the issuer's reply is not valid")?))
    };
    let in_time = timeout(DEADLINE, exchange).await;
    in_time.map_err(|_| "the issuer did not answer in time")?
}

fn client_for(url: &Uri, settings: &Settings) -> Result<Client, String> {
    let host = url
        .authority()
        .filter(|_| url.scheme_str() == Some("https"));
    let origin = host.and_then(|host| format!("https://{host}").parse().ok());
    let mut config = Config::new(origin.ok_or("the issuer's address is not https")?);
    let authority = match (
        setting(settings, "idp-certificate-authority-data"),
        setting(settings, "idp-certificate-authority"),
    ) {
        (Some(data), _) => Some(
            (BASE64_STANDARD.decode(data))
                .map_err(|_| "idp-certificate-authority-data is not base64")?,
        ),
        (None, Some(file)) => Some(fs::read(file).map_err(|error| format!("{file}: {error}"))?),
        (None, None) => None,
    };
    config.root_cert = authority.as_deref().map(certificates).transpose()?;
    config.proxy_url = proxy::choose(url, None, |name| env::var(name).ok())?;
    config.default_retry = false;
    Client::try_from(config).map_err(|error| root_cause(&error))
}
