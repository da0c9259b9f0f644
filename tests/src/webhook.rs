//! Conversion and admission webhooks, served over TLS on loopback.

use std::{
    net::{SocketAddr, TcpListener},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use axum::{Json, Router, extract::DefaultBodyLimit, routing::post};
use axum_server::{
    Handle,
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    Api, ControlPlane, Kind, RUNTIME,
    plane::{free_port, identity::IDENTITY},
    until,
};

pub struct Webhook {
    port: u16,
    routes: Router,
    calls: Arc<AtomicUsize>,
    running: Mutex<Option<Handle<SocketAddr>>>,
}

pub enum Admission {
    Allow,
    Deny(String),
    /// A list of JSON patch operations.
    Patch(Value),
}

/// Serves on a loopback port until the handle is told to shut down.
pub(crate) fn serve_tls(port: u16, routes: Router) -> Handle<SocketAddr> {
    let listener =
        crate::eventually(|| TcpListener::bind(("127.0.0.1", port)), Result::is_ok).unwrap();
    listener.set_nonblocking(true).unwrap();
    let handle = Handle::new();
    let control = handle.clone();
    RUNTIME.spawn(async move {
        let tls = RustlsConfig::from_pem(
            IDENTITY.certificate.clone().into(),
            IDENTITY.key.clone().into(),
        )
        .await?;
        let acceptor = RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor::new());
        let service = routes
            .layer(DefaultBodyLimit::disable())
            .into_make_service();
        axum_server::from_tcp(listener)?
            .acceptor(acceptor)
            .handle(control)
            .serve(service)
            .await
    });
    handle
}

impl Webhook {
    /// `respond` turns a review's request into its response, and may block.
    fn serve(respond: impl Fn(&Value) -> Value + Send + Sync + 'static) -> Self {
        let (respond, calls) = (Arc::new(respond), Arc::new(AtomicUsize::new(0)));
        let counted = calls.clone();
        let handler = async move |Json(review): Json<Value>| {
            counted.fetch_add(1, Ordering::Relaxed);
            let answer = tokio::task::spawn_blocking(move || {
                let mut response = respond(&review["request"]);
                response["uid"] = review["request"]["uid"].clone();
                json!({
                    "apiVersion": review["apiVersion"],
                    "kind": review["kind"],
                    "response": response,
                })
            });
            Json(answer.await.unwrap_or_default())
        };
        let routes = Router::new().route("/", post(handler));
        let webhook = Self {
            port: free_port(),
            routes,
            calls,
            running: Mutex::new(None),
        };
        webhook.start();
        webhook
    }

    /// `convert` changes an object to the layout of the version that it is given.
    pub fn conversion(
        convert: impl Fn(&mut Value, &str) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        Self::serve(move |request| {
            let desired = request["desiredAPIVersion"].as_str().unwrap_or_default();
            let converted = request["objects"]
                .as_array()
                .into_iter()
                .flatten()
                .cloned()
                .map(|mut object| {
                    convert(&mut object, desired.rsplit('/').next().unwrap_or_default())?;
                    object["apiVersion"] = json!(desired);
                    Ok(object)
                });
            match converted.collect::<Result<Vec<_>, String>>() {
                Ok(objects) => {
                    json!({"result": {"status": "Success"}, "convertedObjects": objects})
                }
                Err(message) => json!({"result": {"status": "Failure", "message": message}}),
            }
        })
    }

    /// A mutating webhook on updates of the kind. Returns once the server calls it for the object
    /// `witness`.
    pub fn admission(
        kind: &Kind,
        witness: &str,
        admit: impl Fn(&Value) -> Admission + Send + Sync + 'static,
    ) -> Self {
        Self::admission_through(kind, "v2", witness, admit)
    }

    /// For a kind that does not serve v2.
    pub fn admission_through(
        kind: &Kind,
        version: &str,
        witness: &str,
        admit: impl Fn(&Value) -> Admission + Send + Sync + 'static,
    ) -> Self {
        let writer = format!("admin {version} dry-run");
        let try_it = || drop(kind.update(&writer, witness, json!({})));
        Self::mutating(&kind.plane, (&kind.name, &kind.group, "*"), try_it, admit)
    }

    /// The same for the built-in kind of this object.
    pub fn admitting(
        plane: &ControlPlane,
        witness: &Value,
        admit: impl Fn(&Value) -> Admission + Send + Sync + 'static,
    ) -> Self {
        let path = Api::path_of(witness);
        let plural = path.rsplit('/').nth(1).expect("a plural");
        let try_it = || drop(plane.api.merge(&format!("{path}?dryRun=All"), &json!({})));
        Self::mutating(plane, (plural, "", plural), try_it, admit)
    }

    fn mutating(
        plane: &ControlPlane,
        (name, group, resource): (&str, &str, &str),
        try_it: impl Fn(),
        admit: impl Fn(&Value) -> Admission + Send + Sync + 'static,
    ) -> Self {
        let webhook = Self::serve(move |request| match admit(request) {
            Admission::Allow => json!({"allowed": true}),
            Admission::Deny(message) => json!({"allowed": false, "status": {"message": message}}),
            Admission::Patch(operations) => {
                let patch = BASE64_STANDARD.encode(operations.to_string());
                json!({"allowed": true, "patchType": "JSONPatch", "patch": patch})
            }
        });
        let rule = json!({
            "apiGroups": [group],
            "apiVersions": ["*"],
            "operations": ["UPDATE"],
            "resources": [resource],
        });
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "MutatingWebhookConfiguration",
            "metadata": {"name": name},
            "webhooks": [{
                "name": "guard.example.com",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": webhook.client_config(),
                "rules": [rule],
            }],
        });
        plane.api.put(&configuration).ok();
        until(|| {
            try_it();
            webhook.calls() > 0
        });
        webhook
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}/", self.port)
    }

    pub fn client_config(&self) -> Value {
        json!({"url": self.url(), "caBundle": IDENTITY.ca_bundle()})
    }

    pub fn calls(&self) -> usize {
        self.calls.load(Ordering::Relaxed)
    }

    pub fn start(&self) {
        *self.running.lock().unwrap() = Some(serve_tls(self.port, self.routes.clone()));
    }

    pub fn stop(&self) {
        if let Some(handle) = self.running.lock().unwrap().take() {
            handle.shutdown();
            until(|| handle.connection_count() == 0);
        }
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        self.running
            .get_mut()
            .unwrap()
            .iter()
            .for_each(Handle::shutdown);
    }
}
