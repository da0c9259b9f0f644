//! What the policies and the arguments say to do with each CRD.

use std::{collections::BTreeSet, time::Duration};

use kube::{ResourceExt, core::Selector};
use restow_crds::{CrdSelection, MigrationPolicySpec};
use serde::Deserialize;

use super::watched::WatchedPolicy;
use crate::{
    plan::{CrdHead, Finding, Options, PolicyFinding, parse_duration},
    selection::{NamePattern, Selection},
};

const PAUSED_ANNOTATION: &str = "restow.dev/paused";

/// What the operator's arguments say.
pub struct Settings {
    /// The CRDs that the arguments select, which get `options` unless a policy matches.
    pub selection: Option<Selection>,
    pub options: Options,
    pub concurrency: usize,
    pub rescan: Duration,
    pub leader_election: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Instruction {
    Migrate(Options),
    NotSelected,
    /// Holds what suspends it.
    Suspended(Options, String),
    Stalled(Finding),
}

pub struct Policy {
    pub name: String,
    /// What can be read of it. A broken policy stalls those CRDs, and does not hand them back to
    /// the arguments.
    selection: Option<Selection>,
    pub options: Result<Options, String>,
    pub suspend: bool,
}

impl Policy {
    pub fn read(policy: &WatchedPolicy, settings: &Settings) -> Self {
        let crds = CrdSelection::deserialize(&policy.spec["crds"]).unwrap_or_default();
        let names: Vec<_> = crds
            .names
            .iter()
            .map(|name| NamePattern::parse_full(name))
            .collect();
        let selector = Selector::try_from(crds.selector.clone().unwrap_or_default());
        let selector = selector.map_err(|error| format!("selector: {error}"));
        let selection = Selection {
            names: names.iter().flatten().cloned().collect(),
            selector: selector.clone().unwrap_or_default(),
        };
        let selection =
            Some(selection).filter(|it| !it.names.is_empty() || !it.selector.selects_all());
        let options = || {
            let spec = MigrationPolicySpec::deserialize(&policy.spec)
                .map_err(|error| format!("spec: {error}"))?;
            names.into_iter().collect::<Result<Vec<_>, _>>()?;
            selector?;
            selection.as_ref().ok_or("crds is empty")?;
            let settle = spec
                .settle
                .as_deref()
                .map(parse_duration)
                .transpose()
                .map_err(|error| format!("settle: {error}"))?;
            Ok(Options {
                retire: spec.retire.iter().cloned().collect(),
                managed_fields: spec.managed_fields,
                allow_loss: spec.allow_loss.iter().cloned().collect(),
                no_trim: spec.trim == Some(false),
                force: false,
                keeps_served_entries: false,
                settle: settle.unwrap_or(settings.options.settle),
            })
        };
        Self {
            name: policy.name_any(),
            options: options(),
            selection,
            suspend: policy.spec["suspend"] == true,
        }
    }

    pub fn matches(&self, crd: &CrdHead) -> bool {
        self.selection
            .as_ref()
            .is_some_and(|selection| selection.matches(crd))
    }

    /// The other policies that match this CRD and ask for something else.
    pub fn rivals<'p>(&self, crd: &CrdHead, policies: &'p [Policy]) -> BTreeSet<&'p str> {
        let rivals = policies
            .iter()
            .filter(|other| other.options != self.options && other.matches(crd));
        rivals.map(|other| other.name.as_str()).collect()
    }
}

pub fn instruction(crd: &CrdHead, policies: &[Policy], settings: &Settings) -> Instruction {
    let matching: Vec<_> = policies
        .iter()
        .filter(|policy| policy.matches(crd))
        .collect();
    let options = match matching.first() {
        None if settings
            .selection
            .as_ref()
            .is_some_and(|selection| selection.matches(crd)) =>
        {
            settings.options.clone()
        }
        None => return Instruction::NotSelected,
        Some(first) if !first.rivals(crd, policies).is_empty() => {
            let policies = matching.iter().map(|policy| policy.name.clone()).collect();
            return Instruction::Stalled(Finding::Policy(PolicyFinding::Conflict { policies }));
        }
        Some(first) => match &first.options {
            Ok(options) => options.clone(),
            Err(error) => {
                return Instruction::Stalled(Finding::Policy(PolicyFinding::Invalid {
                    policy: first.name.clone(),
                    error: error.clone(),
                }));
            }
        },
    };
    if crd
        .annotations()
        .get(PAUSED_ANNOTATION)
        .is_some_and(|value| value != "false")
    {
        return Instruction::Suspended(
            options,
            format!("the CRD's annotation {PAUSED_ANNOTATION}"),
        );
    }
    match matching.iter().find(|policy| policy.suspend) {
        Some(policy) => Instruction::Suspended(options, format!("the policy {}", policy.name)),
        None => Instruction::Migrate(options),
    }
}
