//! Changes of a CRD that the API server would refuse.

use restow_core::{
    findings::{Finding, ReleaseFinding},
    release::{Upgrade, input::Upcoming},
};

use super::Answer;
use crate::cluster::{Cluster, Failure};

const CA_BUNDLE: &str = "spec.conversion.webhookClientConfig.caBundle";
const MAX_CAUSES: usize = 5;
const MAX_CAUSE_CHARS: usize = 300;

pub async fn judge(
    cluster: &Cluster,
    upgrade: Upgrade<'_>,
    upcoming: &Upcoming,
    answer: &mut Answer,
) {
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
        match ask_the_server(cluster, &upgrade.now.name, upcoming).await {
            Ok(refused) => causes = refused,
            Err(failure) => answer.not_checked.push(failure.finding().into()),
        }
    }
    let ca_bundle = causes.extract_if(.., |cause| cause.starts_with(CA_BUNDLE));
    let refused = ca_bundle.map(|cause| Finding::from(ReleaseFinding::CaBundleRefused { cause }));
    answer.problems.extend(refused.map(Into::into));
    // An apply keeps the parts of the conversion that others have filled in, and the dry run does
    // not.
    let is_certain = causes
        .iter()
        .any(|cause| !cause.starts_with("spec.conversion"));
    if is_certain {
        answer
            .problems
            .push(Finding::from(ReleaseFinding::ReleaseRefused { causes }).into());
    } else if !causes.is_empty() {
        answer
            .not_checked
            .push(Finding::from(ReleaseFinding::ReleaseRefused { causes }).into());
    }
}

async fn ask_the_server(
    cluster: &Cluster,
    name: &str,
    upcoming: &Upcoming,
) -> Result<Vec<String>, Failure> {
    let refused = match cluster.dry_run_crd_spec(name, upcoming.spec()?).await {
        Err(Failure::Invalid(refused)) => refused,
        // Whoever applies the release has other rights, and sends more than the spec.
        Ok(()) | Err(Failure::Forbidden(_) | Failure::Denied(..)) => Vec::new(),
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
