//! The way from the CRD as it is to one whose versions in question are removable.

use json_patch::jsonptr::PointerBuf;
use kube::core::Version as KubeVersion;
use serde_json::json;

use super::{Answer, CheckQuestion, CheckedCrd, answer::Step};
use crate::{
    fields::patch,
    plan::{Crd, Reason, VersionPlan, allow_flags, shell_quoted},
};

fn step(text: impl Into<String>, command: Option<String>) -> Step {
    Step {
        text: text.into(),
        command,
    }
}

pub fn steps(checked: &CheckedCrd, answer: &Answer) -> Vec<Step> {
    let has = |reason: Reason| answer.has_problem(reason);
    let due = [
        Reason::RetiringTarget,
        Reason::StillStored,
        Reason::UnprovenTrim,
        Reason::StillNamed,
        Reason::RemovedVersion,
    ];
    if has(Reason::ListFailed) || checked.stays_stored_unserved(checked.plan.resource.storage()) {
        return Vec::new();
    }
    let mut steps = Vec::new();
    if due.into_iter().any(has) {
        steps = migration(checked, answer);
    }
    if has(Reason::StillReferenced) || has(Reason::InHelmRelease) {
        let flags = checked
            .plan
            .options
            .retire
            .iter()
            .map(|version| format!(" --retire {version}"));
        let command = format!(
            "restow repair {}{}",
            checked.crd.name,
            String::from_iter(flags)
        );
        steps.push(step("Repair the references.", Some(command)));
    }
    if !steps.is_empty() && matches!(checked.question, CheckQuestion::Release(_)) {
        steps.push(step("Apply the release.", None));
    }
    steps
}

fn migration(checked: &CheckedCrd, answer: &Answer) -> Vec<Step> {
    let (plan, mut steps) = (&checked.plan, Vec::new());
    if answer.has_problem(Reason::RetiringTarget) {
        steps.push(switch_storage(plan, checked.next.as_ref()));
    }
    let mut retire = plan.options.retire.clone();
    retire.extend(
        answer
            .managers
            .iter()
            .map(|row| row.version.clone())
            .filter(|version| plan.risk_to_clients_of(version).is_some()),
    );
    retire.retain(|version| plan.resource.serves(version));
    if !retire.is_empty() {
        let versions = Vec::from_iter(retire.iter().cloned()).join(" and ");
        steps.push(step(
            format!(
                "Move every client off {versions}. One that writes a retired version can fail."
            ),
            None,
        ));
    }
    let flags = retire
        .iter()
        .map(|version| format!("--retire {version}"))
        .chain([allow_flags(&plan.options.allow_loss)]);
    let command = format!(
        "restow migrate {} {}",
        checked.crd.name,
        Vec::from_iter(flags).join(" ")
    );
    steps.push(step("Migrate.", Some(command.trim_end().to_owned())));
    steps
}

/// A release that takes away today's storage version has jumped over the step in which both exist.
fn switch_storage(plan: &VersionPlan, next: Option<&Crd>) -> Step {
    let (now, old) = (&plan.resource, plan.resource.storage());
    let generation = |name: &str| KubeVersion::parse(name).generation();
    let staying = now
        .versions
        .iter()
        .filter(|version| version.served && !plan.options.retire.contains(&version.name));
    let best = staying
        .map(|version| version.name.as_str())
        .max_by_key(|name| KubeVersion::parse(name).priority());
    let Some(new) = next.map(|next| next.resource.storage()).or(best) else {
        return step(
            format!("Add another version beside {old}, and make it the storage version."),
            None,
        );
    };
    let why = match next {
        Some(_) if generation(new) < generation(old) => {
            format!("This is a rollback from {old} to {new}. ")
        }
        Some(_) => {
            format!("The release skips the step in which {old} is served and {new} is stored. ")
        }
        None => String::new(),
    };
    let index = |name| now.versions.iter().position(|version| version.name == name);
    let (Some(from), Some(to)) = (index(old), index(new)) else {
        let text = format!(
            "{why}Install a release that serves both {old} and {new}, and stores {new}. Or add \
             {new} to the CRD as \
             its storage version, with a conversion webhook if fields have moved."
        );
        return step(text, None);
    };
    let field = |index: usize, name| {
        PointerBuf::from_tokens(["spec", "versions", &index.to_string(), name])
    };
    let patch = json!([
        patch::test(&field(to, "name"), json!(new)),
        patch::replace(&field(from, "storage"), json!(false)),
        patch::replace(&field(to, "storage"), json!(true)),
        patch::replace(&field(to, "served"), json!(true)),
    ]);
    let webhook = if now.webhook.is_some() {
        " Keep today's conversion webhook until the migration is done."
    } else {
        ""
    };
    let command = format!(
        "kubectl patch crd {} --type json -p {}",
        now.name(),
        shell_quoted(&patch.to_string())
    );
    step(
        format!("{why}Make {new} the storage version.{webhook}"),
        Some(command),
    )
}
