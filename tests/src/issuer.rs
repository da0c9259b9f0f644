//! An OIDC issuer on loopback that takes each refresh token once.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    routing::{get, post},
};
use axum_server::Handle;
use http::StatusCode;
use serde_json::{Value, json};

use crate::{
    plane::{free_port, identity::IDENTITY},
    webhook::serve_tls,
};

pub struct Issuer {
    url: String,
    /// Each refresh token starts with it.
    secret: String,
    state: Arc<Mutex<State>>,
    handle: Handle<SocketAddr>,
}

#[derive(Default)]
struct State {
    refreshes: usize,
    withholds_id_token: bool,
}

impl Issuer {
    /// A JWT whose only claim is `"exp": 1`.
    pub const EXPIRED: &str = "e30.eyJleHAiOjF9.x";

    pub fn start(secret: &str, id_token: &str) -> Self {
        let (port, state) = (free_port(), Arc::<Mutex<State>>::default());
        let url = format!("https://127.0.0.1:{port}");
        let discovery = Json(json!({"token_endpoint": format!("{url}/token")}));
        let (shared, prefix, id_token) = (state.clone(), secret.to_owned(), id_token.to_owned());
        let exchange = async move |form: String| {
            let mut state = shared.lock().unwrap();
            let has = |key: &str, value: &str| {
                form_urlencoded::parse(form.as_bytes()).any(|it| it == (key.into(), value.into()))
            };
            let valid = format!("{prefix}/{}", state.refreshes);
            if !has("client_id", "kubernetes") || !has("refresh_token", &valid) {
                let refusal = json!({"error": "invalid_grant", "error_description": form});
                return (StatusCode::BAD_REQUEST, Json(refusal));
            }
            state.refreshes += 1;
            let is_withheld = std::mem::take(&mut state.withholds_id_token);
            let issued = json!({
                "access_token": "unused",
                "refresh_token": format!("{prefix}/{}", state.refreshes),
                "id_token": (!is_withheld).then_some(id_token),
            });
            (StatusCode::OK, Json(issued))
        };
        let routes = Router::new()
            .route("/.well-known/openid-configuration", get(discovery))
            .route("/token", post(exchange));
        Self {
            url,
            secret: secret.to_owned(),
            state,
            handle: serve_tls(port, routes),
        }
    }

    /// For a kubeconfig. It has the first refresh token, and an ID token that has expired.
    pub fn user(&self) -> Value {
        json!({"auth-provider": {"name": "oidc", "config": {
            "idp-issuer-url": self.url,
            "idp-certificate-authority-data": IDENTITY.ca_bundle(),
            "client-id": "kubernetes",
            "refresh-token": format!("{}/0", self.secret),
            "id-token": Self::EXPIRED,
        }}})
    }

    pub fn refreshes(&self) -> usize {
        self.state.lock().unwrap().refreshes
    }

    pub fn withhold_next_id_token(&self) {
        self.state.lock().unwrap().withholds_id_token = true;
    }
}

impl Drop for Issuer {
    fn drop(&mut self) {
        self.handle.shutdown();
    }
}
