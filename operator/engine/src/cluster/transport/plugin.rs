//! Runs an exec credential plugin. The client library would run it three times for one client, and
//! put its output in errors.

use std::{
    io::{self, ErrorKind, IsTerminal},
    process::Stdio,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

#[derive(Deserialize)]
struct ExecCredential {
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

/// Gives the user the plugin's token or certificate, and says how long that lasts.
pub async fn run(plugin: &ExecConfig, user: &mut AuthInfo) -> Result<Option<Duration>, String> {
    let program = plugin.command.as_deref();
    let program = program.ok_or("the user's credential plugin has no command")?;
    let failed = |cause: &str| format!("the credential plugin {program} {cause}");
    let output = output_of(program, plugin).await;
    let output = output.map_err(|cause| failed(&cause))?;
    let credential = serde_json::from_slice(&output).ok();
    let credential = credential.or_else(|| serde_saphyr::from_slice(&output).ok());
    let ExecCredential { status } =
        credential.ok_or_else(|| failed("did not print an ExecCredential"))?;

    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let encoded = |pem: Option<String>| given(pem).map(|pem| BASE64_STANDARD.encode(pem));
    user.token = given(status.token).map(Into::into);
    user.client_certificate_data = encoded(status.client_certificate_data);
    user.client_key_data = encoded(status.client_key_data).map(Into::into);
    if user.token.is_none() && user.client_certificate_data.is_none() {
        return Err(failed("gave neither a token nor a certificate"));
    }
    let left = |end: Timestamp| end.duration_since(Timestamp::now()).try_into();
    Ok((status.expiration_timestamp).map(|end| left(end).unwrap_or_default()))
}

async fn output_of(program: &str, plugin: &ExecConfig) -> Result<Vec<u8>, String> {
    // Standard input can hold a release, which is not the plugin's to read.
    let is_interactive = match (&plugin.interactive_mode, io::stdin().is_terminal()) {
        (Some(ExecInteractiveMode::Never), _) => false,
        (Some(ExecInteractiveMode::Always), false) => return Err("needs a terminal".to_owned()),
        (_, is_terminal) => is_terminal,
    };
    let mut request = json!({
        "apiVersion": plugin.api_version,
        "kind": "ExecCredential",
        "spec": {"interactive": is_interactive},
    });
    if let Some(cluster) = &plugin.cluster {
        request["spec"]["cluster"] = json!(cluster);
    }
    let variables = plugin.env.iter().flatten();
    let variables = variables.filter_map(|item| item.get("name").zip(item.get("value")));
    let input = is_interactive.then(Stdio::inherit);
    let child = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(input.unwrap_or_else(Stdio::null))
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn();
    let child = child.map_err(|error| match &plugin.install_hint {
        Some(hint) if error.kind() == ErrorKind::NotFound => {
            let hint = Vec::from_iter(hint.split_whitespace()).join(" ");
            format!("is not installed. {hint}")
        }
        _ => format!("cannot be run: {error}"),
    })?;
    match child.wait_with_output().await {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => Err(format!("failed: {}", output.status)),
        Err(error) => Err(format!("failed: {error}")),
    }
}
