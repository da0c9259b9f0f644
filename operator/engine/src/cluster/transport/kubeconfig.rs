//! Finds the cluster as kubectl does.
//!
//! The client library's own loader fails on a missing file in `KUBECONFIG`, takes a broken
//! kubeconfig for none, and reads the proxy variables by other rules than Go.

use std::{env, error::Error, fs, io::ErrorKind, path::PathBuf};

use http::Uri;
use kube::{
    Config,
    config::{AuthInfo, Cluster, ExecAuthCluster, Kubeconfig, KubeconfigError, LoadDataError},
};

use super::{authority::certificates, kubeconfig_file, oidc::SavedUser, proxy};

/// Where the address and the credentials come from.
#[derive(Clone, Default)]
pub struct Source {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// The user to impersonate.
    pub user: Option<String>,
    pub groups: Vec<String>,
}

/// The server and the user that the kubeconfig's chosen context names.
#[derive(Clone)]
pub struct Destination {
    pub config: Config,
    /// `None` for the pod's own cluster.
    pub context: Option<String>,
    /// `None` unless a file has the context's user.
    pub(super) user: Option<SavedUser>,
}

impl Source {
    pub(super) fn load(&self) -> Result<Destination, String> {
        let (kubeconfig, users) = self.read()?;
        let is_empty = kubeconfig.clusters.is_empty() && kubeconfig.contexts.is_empty();
        let context = self.context.clone().or(kubeconfig.current_context.clone());
        let (mut config, proxy_url) = match &context {
            Some(name) => of_context(&kubeconfig, name)?,
            None if is_empty => (self.of_pod()?, None),
            None => return Err("it has no current context. Name one with --context".to_owned()),
        };
        let variable = |name: &str| env::var(name).ok();
        config.proxy_url = proxy::choose(&config.cluster_url, proxy_url, variable)?;
        self.impersonate(&mut config.auth_info)?;
        let mut contexts = kubeconfig.contexts.into_iter();
        let chosen = contexts.find(|named| Some(&named.name) == context.as_ref());
        let name = chosen.and_then(|named| named.context?.user);
        let user = (users.into_iter()).find(|user| Some(&user.name) == name.as_ref());
        Ok(Destination {
            config,
            context,
            user,
        })
    }

    /// `None` if that fails. A second reading of a pipe could wait for ever.
    pub(super) fn load_again(&self) -> Option<Destination> {
        let is_pipe = |path: &PathBuf| fs::metadata(path).is_ok_and(|file| !file.is_file());
        (!self.files().iter().any(is_pipe)).then(|| self.load().ok())?
    }

    fn files(&self) -> Vec<PathBuf> {
        if let Some(file) = &self.kubeconfig {
            return vec![file.clone()];
        }
        match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => env::split_paths(&list)
                .filter(|file| !file.as_os_str().is_empty())
                .collect(),
            None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
        }
    }

    /// Where files name the same thing, the first wins.
    fn read(&self) -> Result<(Kubeconfig, Vec<SavedUser>), String> {
        let (mut merged, mut users) = (Kubeconfig::default(), Vec::new());
        for file in self.files() {
            let next = match fs::read(&file) {
                Err(error) if error.kind() == ErrorKind::NotFound && self.kubeconfig.is_none() => {
                    continue;
                }
                Err(error) => return Err(format!("{}: {error}", file.display())),
                Ok(bytes) => kubeconfig_file::parse(&bytes, &file)?,
            };
            users.extend(next.auth_infos.iter().map(|named| SavedUser {
                file: file.clone(),
                name: named.name.clone(),
            }));
            merged = merged.merge(next).map_err(|error| explain(&error))?;
        }
        Ok((merged, users))
    }

    fn of_pod(&self) -> Result<Config, String> {
        let files = self.files();
        let files = Vec::from_iter(files.iter().map(|file| file.display().to_string()));
        let none = match &files[..] {
            [] => "there is none".to_owned(),
            files => format!("there is no cluster in {}", files.join(" or ")),
        };
        if self.kubeconfig.is_some() || env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
            return Err(none);
        }
        Config::incluster()
            .map_err(|error| format!("{none}, and the pod's service account fails: {error}"))
    }

    fn impersonate(&self, user: &mut AuthInfo) -> Result<(), String> {
        user.impersonate = self.user.clone().or(user.impersonate.take());
        if !self.groups.is_empty() {
            user.impersonate_groups = Some(self.groups.clone());
        }
        let has_groups = user.impersonate_groups.iter().flatten().next().is_some();
        if has_groups && user.impersonate.is_none() {
            return Err("a group cannot be impersonated without a user. Add --as".to_owned());
        }
        Ok(())
    }
}

/// The configuration, and the cluster's `proxy-url`.
fn of_context(kubeconfig: &Kubeconfig, name: &str) -> Result<(Config, Option<String>), String> {
    let context = kubeconfig.contexts.iter().find(|named| named.name == name);
    let context = context.and_then(|named| named.context.as_ref());
    let context = context.ok_or_else(|| format!("it has no context {name:?}"))?;
    let mut clusters = kubeconfig.clusters.iter();
    let cluster = clusters.find(|named| named.name == context.cluster);
    let cluster = cluster.and_then(|named| named.cluster.as_ref());
    let cluster = cluster.ok_or_else(|| format!("it has no cluster {:?}", context.cluster))?;
    let mut users = kubeconfig.auth_infos.iter();
    let user = users.find(|named| Some(&named.name) == context.user.as_ref());
    let user = user.and_then(|named| named.auth_info.clone());
    let (cluster, mut user) = (cluster.clone(), user.unwrap_or_default());

    let loaded = ExecAuthCluster::try_from(&cluster).map_err(|error| explain(&error))?;
    let mut config = Config::new(server_url(&cluster, &user)?);
    let authority = loaded.certificate_authority_data.as_deref();
    config.root_cert = authority.map(certificates).transpose()?;
    if let Some(plugin) = user.exec.as_mut() {
        plugin.cluster = plugin.provide_cluster_info.then_some(loaded);
    }
    // Like kubectl. A port on loopback can be anyone's, or be forwarded.
    config.auth_info = match config.cluster_url.scheme_str() {
        Some("https") => user,
        _ => AuthInfo {
            impersonate: user.impersonate,
            impersonate_uid: user.impersonate_uid,
            impersonate_groups: user.impersonate_groups,
            impersonate_user_extra: user.impersonate_user_extra,
            ..AuthInfo::default()
        },
    };
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.disable_compression = cluster.disable_compression == Some(true);
    config.tls_server_name = cluster.tls_server_name;
    if let Some(namespace) = context.namespace.clone().filter(|name| !name.is_empty()) {
        config.default_namespace = namespace;
    }
    Ok((config, cluster.proxy_url))
}

fn server_url(cluster: &Cluster, user: &AuthInfo) -> Result<Uri, String> {
    let server = cluster.server.as_deref();
    let server = server.ok_or("the context's cluster has no server")?;
    let has_tls = cluster.insecure_skip_tls_verify == Some(true)
        || cluster.certificate_authority.is_some()
        || cluster.certificate_authority_data.is_some()
        || user.client_certificate.is_some()
        || user.client_certificate_data.is_some();
    let implied = if has_tls { "https" } else { "http" };
    let (scheme, rest) = server.split_once("://").unwrap_or((implied, server));
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    // The address is printed, and the API server takes no password from it.
    let host = authority.rsplit('@').next().unwrap_or_default();
    let url = format!("{scheme}://{host}{path}").parse();
    url.map_err(|_| "the cluster's server is not a URL".to_owned())
}

/// A decoder's own message quotes a byte of the key.
pub fn explain(error: &KubeconfigError) -> String {
    let text = error.to_string();
    match error.source().and_then(|cause| cause.downcast_ref()) {
        Some(LoadDataError::DecodeBase64(_)) => {
            format!("{}: not base64", text.split(':').next().unwrap_or_default())
        }
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_server_gets_the_scheme_that_kubectl_gives_it_and_loses_its_password() {
        let url = |cluster: Value| {
            let file = json!({"clusters": [{"name": "a", "cluster": cluster}]}).to_string();
            let mut read = kubeconfig_file::parse(file.as_bytes(), "config".as_ref()).unwrap();
            let cluster = read.clusters.remove(0).cluster.unwrap();
            let url = server_url(&cluster, &AuthInfo::default());
            url.unwrap().to_string()
        };

        assert_eq!(
            [
                url(json!({"server": "a:1", "certificate-authority": ""})),
                url(json!({"server": "a:1", "certificate-authority": "ca.pem"})),
                url(json!({"server": "https://me:p@ss@a/clusters/b@c"})),
            ],
            ["http://a:1/", "https://a:1/", "https://a/clusters/b@c"]
        );
    }

    #[test]
    fn no_token_is_sent_in_plain_text() {
        let has_token = |server: &str| {
            let kubeconfig = json!({
                "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
                "clusters": [{"name": "a", "cluster": {"server": server}}],
                "users": [{"name": "a", "user": {"token": "hunter2"}}],
            });
            let (config, _) =
                of_context(&serde_json::from_value(kubeconfig).unwrap(), "a").unwrap();
            config.auth_info.token.is_some()
        };

        assert!(has_token("https://example.com") && !has_token("http://[::1]:8001"));
        assert!(!has_token("http://example.com") && !has_token("example.com:8080"));
    }
}
