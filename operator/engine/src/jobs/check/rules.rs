//! Holds objects against the validation rules of a release. The server is the judge where it can be
//! asked, and restow's own rules elsewhere.

use std::collections::BTreeSet;

use restow_core::{
    findings::{Finding, ReleaseFinding},
    model::{Entry, Version},
    release::{
        Definition, Upgrade,
        validation::{Judgement, NewRules, OldDefaults, Rule, ScratchVersion},
    },
};
use restow_fields::{missing_required, mistyped};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{Check, CheckedCrd, scratch::Turn};

/// The new rules of all versions of one CRD.
pub struct Validation<'a> {
    check: &'a Check<'a>,
    group: &'a str,
    pub versions: Vec<VersionRules<'a>>,
    scratch: OnceCell<Option<Turn<'a>>>,
}

/// The new rules of one version of the release.
pub struct VersionRules<'a> {
    pub version: &'a Version,
    /// The version of today that shows the objects as that one will.
    pub read_through: &'a Version,
    rules: NewRules,
    /// Today's schema and the release's. `None` if the server is not to be asked.
    in_scratch: Option<(ScratchVersion, ScratchVersion)>,
}

/// What a version's rules make of one object.
#[derive(Default)]
pub struct Ruling {
    pub broken: Vec<Finding>,
    pub not_evaluated: Vec<Finding>,
    /// The old defaults without which it is valid.
    pub refused_defaults: BTreeSet<String>,
}

impl<'a> Validation<'a> {
    pub fn of(
        check: &'a Check<'a>,
        checked: &CheckedCrd,
        upgrade: Upgrade<'a>,
        (now, next): (Definition, Definition),
    ) -> Self {
        let today = &upgrade.now.resource;
        let rules = |version: &'a Version| {
            // Without a webhook, a version that is new has each value under the same name.
            let read_through = match today.serves(&version.name) {
                true => version.name.as_str(),
                false if upgrade.converts_by_name(checked.way()) => today.best_target(),
                false => return None,
            };
            let rules = NewRules::between(now.schema(read_through), next.schema(&version.name))?;
            let in_scratch = |_| ScratchVersion::of(&rules.old).zip(ScratchVersion::of(&rules.new));
            Some(VersionRules {
                version,
                read_through: today.version(read_through)?,
                in_scratch: check.scratch.and_then(in_scratch),
                rules,
            })
        };
        let versions = upgrade.next.resource.versions.iter();
        Self {
            check,
            group: &today.group,
            versions: versions.filter(|it| it.served).filter_map(rules).collect(),
            scratch: OnceCell::new(),
        }
    }

    /// A value can have come from anywhere, so every rule of the target counts as new.
    pub fn after_moves(
        check: &'a Check<'a>,
        group: &'a str,
        (read_through, version): (&'a Version, &'a Version),
        released: &Definition,
    ) -> Self {
        let schema = released.schema(&version.name);
        let rules = NewRules::all_of(schema).map(|rules| {
            let in_scratch = |_| ScratchVersion::of(&rules.old).zip(ScratchVersion::of(&rules.new));
            VersionRules {
                version,
                read_through,
                in_scratch: check.scratch.and_then(in_scratch),
                rules,
            }
        });
        Self {
            check,
            group,
            versions: Vec::from_iter(rules),
            scratch: OnceCell::new(),
        }
    }

    pub async fn rule(&self, of: &VersionRules<'_>, content: &Value, entries: &[Entry]) -> Ruling {
        let (judgement, version) = (self.judge(of, content).await, || of.version.name.clone());
        let defaults = OldDefaults::of(content, entries, &of.read_through.schema);
        let missing = |content| missing_required(content, &of.version.schema);
        let suspects = (!judgement.broken.is_empty()).then(|| defaults.suspects(&judgement.broken));
        for paths in suspects.unwrap_or_default() {
            let without = defaults.without(&paths);
            let again = self.judge(of, &without).await;
            if again.broken.is_empty()
                && again.not_evaluated.is_empty()
                && missing_required(&without, &of.version.schema) == missing(content)
            {
                let refused = ReleaseFinding::DefaultsRefused {
                    version: version(),
                    paths: paths.iter().cloned().collect(),
                };
                return Ruling {
                    broken: vec![refused.into()],
                    refused_defaults: paths,
                    ..Ruling::default()
                };
            }
        }
        let broken = |(path, rule): Rule| {
            let version = version();
            Finding::from(ReleaseFinding::ReleaseRefusesObjects {
                version,
                path,
                rule,
            })
        };
        let not_evaluated = |(path, rule): Rule| {
            let version = version();
            Finding::from(ReleaseFinding::RuleNotEvaluated {
                version,
                path,
                rule,
            })
        };
        Ruling {
            broken: judgement.broken.into_iter().map(broken).collect(),
            not_evaluated: judgement
                .not_evaluated
                .into_iter()
                .map(not_evaluated)
                .collect(),
            ..Ruling::default()
        }
    }

    async fn judge(&self, of: &VersionRules<'_>, content: &Value) -> Judgement {
        let own = of.rules.judge(content);
        if !own.is_affected {
            return own;
        }
        match self.ask_the_server(of, content).await {
            Some(broken) => Judgement {
                broken,
                ..Judgement::default()
            },
            None => own,
        }
    }

    async fn ask_the_server(
        &self,
        of: &VersionRules<'_>,
        content: &Value,
    ) -> Option<BTreeSet<Rule>> {
        let (scratch, (old, new)) = self.check.scratch.zip(of.in_scratch.as_ref())?;
        let turn = async || {
            let pairs = self.versions.iter().flat_map(|rules| &rules.in_scratch);
            let versions = Vec::from_iter(pairs.flat_map(|(old, new)| [old, new]));
            scratch
                .turn(self.check.cluster, self.group, &versions)
                .await
        };
        let validate = async |version| {
            let turn = self.scratch.get_or_init(turn).await.as_ref()?;
            turn.validate(version, content).await
        };
        let draft = (new, &of.rules.coerced(content));
        let broken = scratch
            .unless_known(draft, async || validate(new).await)
            .await?;
        if broken.is_empty() {
            return Some(broken);
        }
        // What is refused today is not the release's doing. Types and required fields have findings
        // of their own.
        let schema = &of.version.schema;
        let told = &missing_required(content, schema) | &mistyped(content, schema);
        let mut news = &broken - &validate(old).await?;
        news.retain(|(path, _)| !told.contains(path));
        // After some refusals the server tries no CEL rule.
        (!news.is_empty()).then_some(news)
    }
}
