//! The way from the CRD as it is to one whose versions in question are removable.

use std::collections::BTreeSet;

use json_patch::jsonptr::PointerBuf;
use kube::core::Version as KubeVersion;
use restow_core::{
    findings::{Finding, FindingGroup, Reason, ReferenceFinding, shell_quoted},
    model::VersionPlan,
    release::input::Release,
};
use restow_fields::patch;
use serde_json::json;

use super::{Advice, Answer, CheckQuestion, CheckedCrd};

impl Advice {
    fn new(text: impl Into<String>, command: Option<String>) -> Self {
        Self {
            text: text.into(),
            command,
            moves_clients: false,
        }
    }

    /// From the steps of each CRD. One upgrade takes them all, so it comes once and last, with
    /// the most flags that any of them needs.
    pub fn of_whole_release(steps: Vec<&Self>) -> Vec<&Self> {
        let is_upgrade = |step: &&Self| {
            step.command
                .as_ref()
                .is_some_and(|command| command.starts_with(UPGRADE))
        };
        let (upgrades, others): (Vec<_>, Vec<_>) = steps.into_iter().partition(is_upgrade);
        let upgrade = upgrades
            .into_iter()
            .max_by_key(|step| step.command.as_ref().map(String::len));
        others.into_iter().chain(upgrade).collect()
    }
}

const UPGRADE: &str = "restow upgrade";

pub fn steps(checked: &CheckedCrd, answer: &Answer) -> Vec<Advice> {
    let (name, plan) = (&checked.crd.name, &checked.plan);
    let has = |reason: Reason| answer.has_problem(reason);
    if has(Reason::ListFailed) || has(Reason::RepairUnfinished) {
        let text = "Migrate the objects of the lost version.";
        return vec![Advice::new(text, Some(format!("restow repair {name}")))];
    }
    if (plan.resource.is_moving() && checked.moves.is_none())
        || checked.stays_stored_unserved(plan.resource.storage())
    {
        return Vec::new();
    }
    let due = [
        Reason::RetiringTarget,
        Reason::NotMoved,
        Reason::StillStored,
        Reason::UnprovenTrim,
        Reason::StillNamed,
        Reason::RemovedVersion,
    ];
    let erasing = answer.problems.iter();
    let erasing = Vec::from_iter(erasing.filter_map(|group| group.finding.ends_by_retiring()));
    let is_due = due.into_iter().any(has) || !erasing.is_empty();
    let has_references = has(Reason::StillReferenced) || has(Reason::InHelmRelease);
    let retire = to_retire(plan, answer, &erasing);
    let mut steps = Vec::new();
    if is_due && !retire.is_empty() {
        let text = format!(
            "Move every client of {name} off {}. One that writes a retired version can fail.",
            retire.join(" and ")
        );
        steps.push(Advice {
            moves_clients: true,
            ..Advice::new(text, None)
        });
    }
    if let (CheckQuestion::Release(release), Some(upgrade)) = (checked.question, checked.upgrade())
    {
        if is_due || has_references || upgrade.stores_through_webhook() {
            let in_own_release = |group: &FindingGroup| {
                matches!(
                    group.finding,
                    Finding::Reference(ReferenceFinding::InHelmReleaseOfCrd { .. })
                )
            };
            steps.push(upgrade_to(
                release,
                &retire_flags(BTreeSet::from_iter(erasing)),
                has_references || answer.notices.iter().any(in_own_release),
            ));
        }
        return steps;
    }
    if has(Reason::RetiringTarget) {
        steps.push(switch_storage(plan));
    }
    if is_due {
        let mut blockers = answer.blockers.iter();
        let must_serve = blockers.any(|group| group.finding.unreadable_version().is_some());
        let verb = if must_serve { "repair" } else { "migrate" };
        let command = format!("restow {verb} {name}{}", retire_flags(&retire));
        steps.push(Advice::new("Migrate.", Some(command)));
    }
    if has_references {
        let command = format!("restow repair {name}{}", retire_flags(&plan.options.retire));
        steps.push(Advice::new("Repair the references.", Some(command)));
    }
    steps
}

/// The served versions whose clients must have moved.
fn to_retire(plan: &VersionPlan, answer: &Answer, erasing: &[&String]) -> Vec<String> {
    let mut retire = plan.options.retire.clone();
    retire.extend(erasing.iter().copied().cloned());
    let named = answer.managers.iter().map(|row| row.version.clone());
    retire.extend(named.filter(|version| plan.risk_to_clients_of(version).is_some()));
    retire
        .into_iter()
        .filter(|version| plan.resource.serves(version))
        .collect()
}

fn retire_flags<'v>(versions: impl IntoIterator<Item = &'v String>) -> String {
    versions
        .into_iter()
        .map(|version| format!(" --retire {version}"))
        .collect()
}

fn upgrade_to(release: &Release, flags: &str, has_references: bool) -> Advice {
    let mut text = "Upgrade. With --prepare it leaves the last step, installing the release's \
                    CRDs, to Helm, Argo CD or Flux."
        .to_owned();
    let mut command = UPGRADE.to_owned();
    for path in &release.paths {
        if path == "-" {
            text += " Pipe the release in again.";
        }
        command += &format!(" -f {}", shell_quoted(path));
    }
    command += flags;
    if has_references {
        command += " --repair";
    }
    Advice::new(text, Some(command))
}

fn switch_storage(plan: &VersionPlan) -> Advice {
    let (now, old) = (&plan.resource, plan.resource.storage());
    let staying = now
        .versions
        .iter()
        .enumerate()
        .filter(|(_, version)| version.served && !plan.options.retire.contains(&version.name));
    let best = staying.max_by_key(|(_, version)| KubeVersion::parse(&version.name).priority());
    let from = now.versions.iter().position(|version| version.storage);
    let (Some(from), Some((to, new))) = (from, best) else {
        let text = format!("Give a release that has another version than {old} to {UPGRADE} -f.");
        return Advice::new(text, None);
    };
    let field = |index: usize, name| {
        PointerBuf::from_tokens(["spec", "versions", &index.to_string(), name])
    };
    let patch = json!([
        patch::test(&field(to, "name"), json!(new.name)),
        patch::replace(&field(from, "storage"), json!(false)),
        patch::replace(&field(to, "storage"), json!(true)),
    ]);
    let command = format!(
        "kubectl patch crd {} --type json -p {}",
        now.name(),
        shell_quoted(&patch.to_string())
    );
    let text = format!(
        "Make {} the storage version. If you have a release without {old}, give it to \
         {UPGRADE} -f instead: that checks for loss first, and takes all these steps.",
        new.name
    );
    Advice::new(text, Some(command))
}
