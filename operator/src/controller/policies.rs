//! What the policies and the arguments say to do with each CRD.

use std::time::Duration;

use kube::{ResourceExt, core::Selector};
use restow_core::{
    findings::{Finding, PolicyFinding},
    model::{
        CrdHead, Options, parse_duration,
        selection::{NamePattern, Selection},
    },
};
use restow_crds::{CrdSelection, MigrationPolicySpec};
use serde::Deserialize;
use serde_json::Value;

use super::watched::WatchedPolicy;

const PAUSED_ANNOTATION: &str = "restow.dev/paused";

/// What the operator's arguments say.
pub struct Settings {
    /// The CRDs that the arguments select, which get `options` unless a policy matches.
    pub selection: Option<Selection>,
    pub options: Options,
    pub concurrency: usize,
    pub rescan: Duration,
    pub leader_election: bool,
    /// Whether to search for references.
    pub references: bool,
}

/// What a policy or the arguments ask for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PolicyOptions {
    pub options: Options,
    pub retire_deprecated_after: Option<Duration>,
}

/// What the operator is to do with one CRD, or why it does nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum Instruction {
    Migrate(PolicyOptions),
    NotSelected,
    /// Holds what suspends it.
    Suspended(PolicyOptions, String),
    Stalled(Finding),
}

impl Instruction {
    pub fn orders(&self) -> Option<&PolicyOptions> {
        match self {
            Self::Migrate(orders) | Self::Suspended(orders, _) => Some(orders),
            Self::NotSelected | Self::Stalled(_) => None,
        }
    }
}

/// A `MigrationPolicy` that has been read and found valid.
pub struct Policy {
    pub name: String,
    /// What can be read of it. A broken policy stalls those CRDs, and does not hand them back to
    /// the arguments.
    pub selection: Option<Selection>,
    pub orders: Result<PolicyOptions, String>,
    priority: i64,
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
        let validity = selection.validate();
        let selection = Some(selection)
            .filter(|it| it.included().next().is_some() || !it.selector.selects_all());
        let orders = || {
            let spec = MigrationPolicySpec::deserialize(&policy.spec)
                .map_err(|error| format!("spec: {error}"))?;
            names.into_iter().collect::<Result<Vec<_>, _>>()?;
            selector?;
            validity?;
            selection.as_ref().ok_or("crds is empty")?;
            let duration = |field: &str, text: &Option<String>| {
                let parsed = text.as_deref().map(parse_duration).transpose();
                parsed.map_err(|error| format!("{field}: {error}"))
            };
            let options = Options {
                retire: spec.retire.iter().cloned().collect(),
                managed_fields: spec.managed_fields,
                allow_loss: spec.allow_loss.iter().cloned().collect(),
                no_trim: spec.trim == Some(false),
                settle: duration("settle", &spec.settle)?.unwrap_or(settings.options.settle),
                ..Options::default()
            };
            let period = duration("retireDeprecatedAfter", &spec.retire_deprecated_after)?;
            Ok(PolicyOptions {
                options,
                retire_deprecated_after: period,
            })
        };
        Self {
            name: policy.name_any(),
            orders: orders(),
            selection,
            // One whose priority cannot be read may be the exception to any other.
            priority: match &policy.spec["priority"] {
                Value::Null => 0,
                priority => priority.as_i64().unwrap_or(i64::MAX),
            },
            suspend: policy.spec["suspend"] == true,
        }
    }

    pub fn matches(&self, crd: &CrdHead) -> bool {
        self.selection
            .as_ref()
            .is_some_and(|selection| selection.matches(crd))
    }
}

/// Of the policies that match a CRD, those of the highest priority.
pub fn in_force<'p>(crd: &CrdHead, policies: &'p [Policy]) -> Vec<&'p Policy> {
    let mut matching = Vec::from_iter(policies.iter().filter(|policy| policy.matches(crd)));
    let highest = matching.iter().map(|policy| policy.priority).max();
    matching.retain(|policy| Some(policy.priority) == highest);
    matching
}

pub fn instruction(crd: &CrdHead, policies: &[Policy], settings: &Settings) -> Instruction {
    let matching = in_force(crd, policies);
    let orders = match matching.first() {
        None if settings
            .selection
            .as_ref()
            .is_some_and(|selection| selection.matches(crd)) =>
        {
            PolicyOptions {
                options: settings.options.clone(),
                retire_deprecated_after: None,
            }
        }
        None => return Instruction::NotSelected,
        Some(first) if matching.iter().any(|other| other.orders != first.orders) => {
            let policies = matching.iter().map(|policy| policy.name.clone()).collect();
            return Instruction::Stalled(Finding::Policy(PolicyFinding::Conflict { policies }));
        }
        Some(first) => match &first.orders {
            Ok(orders) => orders.clone(),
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
        return Instruction::Suspended(orders, format!("the CRD's annotation {PAUSED_ANNOTATION}"));
    }
    match matching.iter().find(|policy| policy.suspend) {
        Some(policy) => Instruction::Suspended(orders, format!("the policy {}", policy.name)),
        None => Instruction::Migrate(orders),
    }
}
