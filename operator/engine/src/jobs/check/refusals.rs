//! What is wrong with a release's CRD itself, whatever objects there are.

use restow_core::{
    findings::{Finding, ReleaseFinding, Severity, WebhookFinding},
    release::{Definition, Upgrade, input::Release},
};

use super::{Answer, Check};
use crate::cluster::{Cluster, Failure};

const CA_BUNDLE: &str = "spec.conversion.webhookClientConfig.caBundle";
const MAX_CAUSES: usize = 5;
const MAX_CAUSE_CHARS: usize = 300;

/// What holds whoever installs it. `now` is `None` for a CRD that the cluster lacks.
pub async fn of_any_crd(
    check: &Check<'_>,
    release: &Release,
    (now, next): (Option<&Definition>, &Definition),
    answer: &mut Answer,
) {
    if let Some(cause) = check.cluster.unknown_fields(next, now.is_some()).await {
        answer.add(Finding::from(ReleaseFinding::UnknownFields { cause }).into());
    }
    let installed = now.map(|now| now.upgraded_to(next));
    if let Some(service) = installed.as_ref().unwrap_or(next).webhook_service()
        && !release.has_service(&service)
        && check.cluster.lacks_service(&service).await
    {
        let severity = match answer.has_objects && next.versions().len() > 1 {
            true => Severity::Blocker,
            false => Severity::Notice,
        };
        answer.add(Finding::from(WebhookFinding::ServiceMissing { service, severity }).into());
    }
}

/// Why the server would refuse the CRD exactly as the release has it.
pub async fn of_installer(
    cluster: &Cluster,
    upgrade: Upgrade<'_>,
    released: &Definition,
    answer: &mut Answer,
) -> Result<(), Failure> {
    let (now, next) = (&upgrade.now.resource, &upgrade.next.resource);
    let immutable = [
        ("spec.scope", now.namespaced != next.namespaced),
        ("spec.names.kind", now.kind != next.kind),
    ];
    let changed = immutable.into_iter().filter(|(_, is_changed)| *is_changed);
    let mut causes =
        Vec::from_iter(changed.map(|(field, _)| format!("{field}: field is immutable")));
    // Only the server knows all its rules.
    if causes.is_empty() {
        causes = ask_the_server(cluster, released, answer).await?;
    }
    let ca_bundle = causes.extract_if(.., |cause| cause.starts_with(CA_BUNDLE));
    let refused = ca_bundle.map(|cause| Finding::from(ReleaseFinding::CaBundleRefused { cause }));
    answer.problems.extend(refused.map(Into::into));
    // An apply keeps the parts of the conversion that others have filled in, and the dry run does
    // not.
    let list = match causes
        .iter()
        .all(|cause| cause.starts_with("spec.conversion"))
    {
        true => &mut answer.not_checked,
        false => &mut answer.problems,
    };
    if !causes.is_empty() {
        list.push(Finding::from(ReleaseFinding::ReleaseRefused { causes }).into());
    }
    Ok(())
}

async fn ask_the_server(
    cluster: &Cluster,
    released: &Definition,
    answer: &mut Answer,
) -> Result<Vec<String>, Failure> {
    let refused = match cluster.dry_run_crd_spec(released).await {
        Err(Failure::Invalid(refused)) => refused,
        // Whoever applies the release has other rights, and sends more than the spec.
        Ok(()) | Err(Failure::Forbidden(_)) => Vec::new(),
        Err(Failure::Denied(by, message)) => {
            let message = message.unmasked().to_owned();
            answer.add(Finding::from(ReleaseFinding::EditDenied { by, message }).into());
            Vec::new()
        }
        Err(failure) => return Err(failure),
    };
    // A version that is still stored is reported on its own.
    let own = refused
        .iter()
        .filter(|cause| !cause.field.is_empty() && !cause.field.starts_with("status."));
    let shown = own
        .take(MAX_CAUSES)
        .map(|cause| format!("{}: {:.MAX_CAUSE_CHARS$}", cause.field, cause.message));
    Ok(shown.collect())
}
