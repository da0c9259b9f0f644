//! Turns a kubeconfig's user into credentials that the client library takes as they are.

use std::{fs, time::Duration};

use http::HeaderValue;
use kube::{client::AuthError, config::AuthInfo};

use super::{
    kubeconfig,
    oidc::{self, SavedUser},
    plugin, root_cause,
};

const UNSENDABLE_TOKEN: &str = "the token has characters that cannot be sent";
/// As often as client-go does.
const READ_TOKEN_FILE_EVERY: Duration = Duration::from_secs(60);

/// What a user authenticates with, and how long that lasts.
pub struct Credentials {
    pub user: AuthInfo,
    /// `None` if they last until the server refuses them.
    pub lifetime: Option<Duration>,
}

impl Credentials {
    pub async fn load(mut user: AuthInfo, saved: Option<SavedUser>) -> Result<Self, String> {
        let mut lifetime = None;
        // The library would send a newline at the file's end, and prefer `token` to the file.
        if let Some(file) = user.token_file.take() {
            lifetime = Some(READ_TOKEN_FILE_EVERY);
            match fs::read_to_string(&file) {
                Ok(token) if !token.trim().is_empty() => user.token = Some(token.trim().into()),
                _ if user.token.is_some() => {}
                Ok(_) => return Err(format!("the token file {file} is empty")),
                Err(error) => return Err(format!("cannot read the token file {file}: {error}")),
            }
        }
        let provider = user.auth_provider.take_if(|it| it.name == "oidc");
        if let Some(provider) = provider.filter(|_| user.token.is_none()) {
            let token = oidc::id_token(provider.config, saved).await?;
            (user.token, lifetime) = (Some(token.text.into()), Some(token.lifetime));
        }
        let has_others = user.token.is_some()
            || user.username.is_some()
            || user.client_certificate.is_some()
            || user.client_certificate_data.is_some();
        if let Some(exec) = user.exec.take().filter(|_| !has_others) {
            lifetime = plugin::run(&exec, &mut user).await?;
        }
        // The library would panic.
        let token = serde_json::json!(user)["token"].take();
        if HeaderValue::from_str(token.as_str().unwrap_or_default()).is_err() {
            return Err(UNSENDABLE_TOKEN.to_owned());
        }
        Ok(Self { user, lifetime })
    }
}

/// Why the library could not use the credentials, with no part of them.
pub fn explain(error: &kube::Error) -> String {
    let cause = root_cause(error);
    match error {
        kube::Error::Auth(error) => explain_auth(error),
        kube::Error::InferKubeconfig(error) => kubeconfig::explain(error),
        kube::Error::RustlsTls(_) if cause.contains("UnsupportedCertVersion") => {
            "the client certificate is X.509 version 1, and restow can use only version 3. Have \
             it issued again with an extension, such as extendedKeyUsage=clientAuth"
                .to_owned()
        }
        kube::Error::RustlsTls(kube::client::RustlsTlsError::InvalidIdentityPem(_)) => {
            "the client certificate or its key is not valid PEM".to_owned()
        }
        error => error.to_string(),
    }
}

pub fn explain_auth(error: &AuthError) -> String {
    match error {
        AuthError::AuthExecRun { cmd, out } => {
            format!("the auth provider's command {cmd} failed: {}", out.status)
        }
        AuthError::InvalidBearerToken(_) => UNSENDABLE_TOKEN.to_owned(),
        error => error.to_string(),
    }
}
