//! Which of a release's validation rules are held against which view of the objects.

use restow_core::{
    findings::{Finding, ReleaseFinding},
    model::Version,
    release::{
        Upgrade, Way,
        validation::{NewRules, Rule},
    },
};
use serde_json::Value;

/// The new rules of one version of the release.
pub struct VersionRules {
    version: String,
    /// The version of today that shows the objects as that one will.
    pub read_through: String,
    rules: NewRules,
}

/// `now` and `next` are the specs of the two CRDs.
pub fn of_release(upgrade: Upgrade, way: Way, now: &Value, next: &Value) -> Vec<VersionRules> {
    let today = &upgrade.now.resource;
    let rules = |version: &Version| {
        // Without a webhook, a version that is new has each value under the same name.
        let read_through = match today.serves(&version.name) {
            true => version.name.as_str(),
            false if upgrade.converts_by_name(way) => today.best_target(),
            false => return None,
        };
        Some(VersionRules {
            version: version.name.clone(),
            read_through: read_through.to_owned(),
            rules: NewRules::between(schema(now, read_through), schema(next, &version.name))?,
        })
    };
    let versions = upgrade.next.resource.versions.iter();
    versions
        .filter(|version| version.served)
        .filter_map(rules)
        .collect()
}

fn schema<'s>(spec: &'s Value, name: &str) -> &'s Value {
    let mut versions = spec["versions"].as_array().into_iter().flatten();
    let version = versions.find(|version| version["name"] == name);
    version.map_or(
        &Value::Null,
        |version| &version["schema"]["openAPIV3Schema"],
    )
}

impl VersionRules {
    /// The rules that an object breaks, and those that could not be evaluated for it.
    pub fn judge(&self, object: &Value) -> [Vec<Finding>; 2] {
        let (judgement, version) = (self.rules.judge(object), || self.version.clone());
        let broken = |(path, rule): Rule| {
            Finding::Release(ReleaseFinding::ReleaseRefusesObjects {
                version: version(),
                path,
                rule,
            })
        };
        let not_evaluated = |(path, rule): Rule| {
            Finding::Release(ReleaseFinding::RuleNotEvaluated {
                version: version(),
                path,
                rule,
            })
        };
        [
            judgement.broken.into_iter().map(broken).collect(),
            judgement
                .not_evaluated
                .into_iter()
                .map(not_evaluated)
                .collect(),
        ]
    }
}
