//! Turns a kubeconfig's user into credentials that the client library takes as they are.

use std::{fs, time::Duration};

use kube::{
    client::{AuthError, oidc_errors},
    config::{AuthInfo, AuthProviderConfig},
};

use super::{kubeconfig, plugin, root_cause};

/// As often as client-go does.
const READ_TOKEN_FILE_EVERY: Duration = Duration::from_secs(60);
/// A JWT whose only claim is `"exp": 0`.
const EXPIRED_TOKEN: &str = "e30.eyJleHAiOjB9.";

pub struct Credentials {
    pub user: AuthInfo,
    /// `None` if they last until the server refuses them.
    pub lifetime: Option<Duration>,
}

impl Credentials {
    pub async fn load(mut user: AuthInfo) -> Result<Self, String> {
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
        let provider = user.auth_provider.as_mut();
        if let Some(provider) = provider.filter(|provider| provider.name == "oidc") {
            complete_oidc(provider);
        }
        let has_others = user.token.is_some()
            || user.username.is_some()
            || user.client_certificate.is_some()
            || user.client_certificate_data.is_some();
        if let Some(exec) = user.exec.take().filter(|_| !has_others) {
            lifetime = plugin::run(&exec, &mut user).await?;
        }
        Ok(Self { user, lifetime })
    }
}

/// kubectl needs neither a first ID token nor a client secret, and the library insists on both.
fn complete_oidc(provider: &mut AuthProviderConfig) {
    let config = &mut provider.config;
    config.retain(|_, value| !value.is_empty());
    for (key, value) in [("id-token", EXPIRED_TOKEN), ("client-secret", "")] {
        config.entry(key.to_owned()).or_insert(value.to_owned());
    }
    if let Some(issuer) = config.get_mut("idp-issuer-url") {
        issuer.truncate(issuer.trim_end_matches('/').len());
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
        AuthError::Oidc(oidc) => explain_oidc(oidc, &root_cause(error)),
        AuthError::AuthExecRun { cmd, out } => {
            format!("the auth provider's command {cmd} failed: {}", out.status)
        }
        AuthError::InvalidBearerToken(_) => {
            "the token has characters that cannot be sent".to_owned()
        }
        error => error.to_string(),
    }
}

fn explain_oidc(error: &oidc_errors::Error, cause: &str) -> String {
    use oidc_errors::{Error, RefreshError};
    let cause = match error {
        Error::IdToken(_) => return "the oidc id-token is not a JWT with an expiry".to_owned(),
        Error::Refresh(RefreshError::InvalidTokenResponse(_)) => "the issuer's reply is not valid",
        _ => cause,
    };
    format!(
        "the oidc id-token has expired, and cannot be refreshed: {cause}. Log in again, or run \
         any kubectl command, which saves a new one"
    )
}
