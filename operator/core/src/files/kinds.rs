//! What a release makes of one manifest, or of a version that is named where no manifest can be read.

use std::{collections::BTreeMap, rc::Rc};

use restow_fields::{Difference, Path, Schema, Step, children, display_path, mistyped, pruned};
use serde_json::Value;

use crate::{
    conversion::{Conversions, Traced},
    findings::PathList,
    model::{Options, Resource, VersionPlan, split_api_version},
    release::input::Release,
};

/// What a cluster can tell, if there is one. Both take the name of a CRD.
pub trait ClusterView {
    fn resource(&self, crd: &str) -> Option<Rc<Resource>>;
    /// The manifest as the webhook converts it, or the paths of which that is not known. `None`
    /// unless the cluster serves both versions and has the object.
    fn through_webhook(
        &self,
        crd: &str,
        manifest: &Value,
        target: &str,
    ) -> Option<Result<Value, PathList>>;
}

/// Why a part of a document cannot be converted.
pub struct Obstacle {
    /// From the root of the document.
    pub path: Path,
    pub reason: String,
}

/// The kinds of a release.
pub struct Kinds<'a> {
    /// By group and kind.
    all: BTreeMap<(String, String), Kind<'a>>,
    /// The new name of each group that has one.
    renamed: BTreeMap<String, String>,
}

struct Kind<'a> {
    plan: VersionPlan,
    conversions: Option<&'a Conversions>,
}

/// One kind on its way from the version that a file names.
struct Way<'k> {
    kind: &'k Kind<'k>,
    /// As the cluster names it today.
    crd: String,
    from: &'k str,
    to: &'k str,
    is_renamed: bool,
}

impl<'a> Kinds<'a> {
    pub fn of(release: &'a Release, renamed: BTreeMap<String, String>) -> Result<Self, String> {
        let mut all = BTreeMap::new();
        for (name, upcoming) in &release.crds {
            let plan = upcoming
                .crd()
                .map_err(|error| error.to_string())?
                .version_plan(Options::default());
            let conversions = release.conversions.get(name).map(|it| &**it);
            conversions.map_or(Ok(()), |it| it.check_sources(None))?;
            all.insert(
                (plan.resource.group.clone(), plan.resource.kind.clone()),
                Kind { plan, conversions },
            );
        }
        match renamed
            .values()
            .find(|new| all.keys().all(|(group, _)| group != *new))
        {
            Some(unknown) => Err(format!("the release has no CRD in the group {unknown}")),
            None => Ok(Self { all, renamed }),
        }
    }

    /// Whether the text has the name of one of the groups, with this after it.
    pub fn has_group_in(&self, text: &str, after: &str) -> bool {
        let mut groups = Vec::from_iter(
            self.all
                .keys()
                .map(|(group, _)| group)
                .chain(self.renamed.keys()),
        );
        groups.dedup();
        groups
            .iter()
            .any(|group| text.contains(&format!("{group}{after}")))
    }

    /// With no `kind`, all those of the group.
    fn ways<'k>(
        &'k self,
        api_version: &'k str,
        kind: Option<&'k str>,
    ) -> impl Iterator<Item = Way<'k>> {
        let (old_group, from) = split_api_version(api_version);
        let group = self
            .renamed
            .get(old_group)
            .map_or(old_group, String::as_str);
        let is_meant = move |(key, _): &(&(String, String), _)| {
            key.0 == group && kind.is_none_or(|it| it == key.1)
        };
        self.all.iter().filter(is_meant).map(move |(_, kind)| Way {
            kind,
            crd: format!("{}.{old_group}", kind.plan.resource.plural),
            from,
            to: if kind.plan.is_retiring(from) {
                &kind.plan.target
            } else {
                from
            },
            is_renamed: group != old_group,
        })
    }

    /// `None` if nothing is due. `path` is where the document has the manifest.
    pub fn manifest(
        &self,
        manifest: &Value,
        path: &[Step],
        cluster: &dyn ClusterView,
    ) -> Result<Option<Traced>, Obstacle> {
        let [api_version, kind] =
            ["apiVersion", "kind"].map(|key| manifest[key].as_str().unwrap_or_default());
        let obstacle = |reason| Obstacle {
            path: path.to_vec(),
            reason,
        };
        let Some(way) = self.ways(api_version, Some(kind)).next() else {
            return match self.renamed.get(split_api_version(api_version).0) {
                Some(group) => Err(obstacle(format!(
                    "the release has no {kind:.63} in {group}"
                ))),
                None => Ok(None),
            };
        };
        let (resource, conversions) = (&way.kind.plan.resource, way.conversions());
        let mut traced = Traced::at(manifest, path);
        if way.from != way.to && !conversions.is_some_and(|it| it.leave(way.from)) {
            traced = way
                .past_webhook(manifest, traced, cluster)
                .map_err(obstacle)?;
        }
        if let Some(conversions) = conversions {
            let moved = conversions
                .mover(&[way.from], None)
                .apply(traced, &|_| false);
            traced = moved.map_err(|failure| obstacle(failure.message()))?;
        }
        traced.set_text("apiVersion", &resource.api_version(way.to));
        let converted = traced.value();
        if converted == *manifest {
            return Ok(None);
        }
        match misfit(&converted, resource.schema(way.to)) {
            None => Ok(Some(traced)),
            Some((inside, fault)) => Err(Obstacle {
                path: [path, &inside].concat(),
                reason: format!(
                    "the release's {} {fault}. A Conversion can move or drop the value",
                    way.to
                ),
            }),
        }
    }

    /// The new `apiVersion` for a template or a patch, whose `text` cannot be moved. `None` if nothing
    /// is due.
    pub fn version_alone(
        &self,
        (api_version, kind): (&str, Option<&str>),
        text: &str,
        cluster: &dyn ClusterView,
    ) -> Result<Option<String>, String> {
        let mut answers = Vec::new();
        for way in self.ways(api_version, kind) {
            let (from, to) = (way.from, way.to);
            if let Some(path) = way.conversions().and_then(|it| it.named_in(from, text)) {
                return Err(format!(
                    "{path} moves, and restow cannot move it here. Change it by hand"
                ));
            }
            if from != to {
                way.check_shapes(cluster)
                    .map_err(|cause| format!("{cause}. Change it to {to} by hand"))?;
            }
            answers.push(
                (from != to || way.is_renamed).then(|| way.kind.plan.resource.api_version(to)),
            );
        }
        answers.dedup();
        match answers.len() {
            0 | 1 => Ok(answers.pop().flatten()),
            _ => Err(
                "it names no kind, and the kinds of its group go to different versions".to_owned(),
            ),
        }
    }

    /// For a patch that names a kind, and no version.
    pub fn moved_path_in(&self, kind: &str, text: &str) -> Option<String> {
        let of_kind = self.all.iter().filter(|(key, _)| key.1 == kind);
        of_kind
            .filter_map(|(_, it)| it.conversions)
            .find_map(|it| it.named_in(it.first_version(), text))
    }
}

impl Way<'_> {
    fn conversions(&self) -> Option<&Conversions> {
        self.kind.conversions.filter(|it| it.target() == self.to)
    }

    fn past_webhook(
        &self,
        manifest: &Value,
        traced: Traced,
        cluster: &dyn ClusterView,
    ) -> Result<Traced, String> {
        let has_webhook = |resource: &Resource| resource.webhook.is_some();
        if !has_webhook(&self.kind.plan.resource)
            && !cluster
                .resource(&self.crd)
                .is_some_and(|it| has_webhook(&it))
        {
            return Ok(traced);
        }
        let (from, to) = (self.from, self.to);
        match cluster.through_webhook(&self.crd, manifest, to) {
            Some(Ok(converted)) => Ok(traced.reshaped(&converted)),
            Some(Err(paths)) => Err(format!(
                "the cluster's objects do not show where the webhook puts {}. Apply the file as it is, \
                 or say it in a Conversion",
                paths.listed().join(", ")
            )),
            None if self.check_shapes(cluster).is_ok() => Ok(traced),
            None => Err(format!(
                "a webhook converts {from} to {to}. That needs a cluster that serves both and has this \
                 object, or a Conversion"
            )),
        }
    }

    fn check_shapes(&self, cluster: &dyn ClusterView) -> Result<(), String> {
        let (released, from, to) = (&self.kind.plan.resource, self.from, self.to);
        let today = cluster.resource(&self.crd);
        let mut known = today.iter().chain([released]);
        let Some(old) = known.find_map(|resource| resource.version(from)) else {
            return Err(format!(
                "neither the release nor a cluster has {from}, to compare it with {to}"
            ));
        };
        let Difference { gaps, retyped, .. } =
            Difference::between(&old.schema, released.schema(to));
        let mut unlike = gaps.into_iter().map(|gap| gap.path).chain(retyped);
        // No manifest has a status.
        match unlike.find(|path| !path.starts_with("status")) {
            Some(path) => Err(format!("{from} and {to} differ at {path}")),
            None => Ok(()),
        }
    }
}

/// The first value that the schema has no place for, and what is wrong with it.
fn misfit(manifest: &Value, schema: &Schema) -> Option<(Path, String)> {
    let manifest = without_placeholders(manifest);
    let shown = |path: &Path| display_path(path, schema);
    if let Some(path) = pruned(&manifest, schema).into_iter().next() {
        // The file is the user's own, so the name of a field in it is no secret.
        let (last, parent) = path.split_last()?;
        let name = if let Step::Field(name) = last {
            name.as_str()
        } else {
            ""
        };
        let whole = format!("{}.{name:.100}", shown(&parent.to_vec()));
        return Some((
            path.clone(),
            format!("has no {}", whole.trim_start_matches('.')),
        ));
    }
    if let Some(path) = mistyped(&manifest, schema).pop_first() {
        return Some((Path::new(), format!("has another type at {path}")));
    }
    let path = unknown_choice(&manifest, schema)?;
    let fault = format!("does not take this value at {}", shown(&path));
    Some((path, fault))
}

fn unknown_choice(value: &Value, schema: &Schema) -> Option<Path> {
    if !(value.is_null() || schema.choices.is_empty() || schema.choices.contains(value)) {
        return Some(Path::new());
    }
    children(value).find_map(|(step, child)| {
        let below = unknown_choice(child, schema.child(&step)?)?;
        Some([vec![step], below].concat())
    })
}

/// Without the directives of a patch, and the variables that are filled in before an apply.
fn without_placeholders(value: &Value) -> Value {
    match value {
        Value::String(text) if text.contains("${") => Value::Null,
        Value::Array(items) => items.iter().map(without_placeholders).collect(),
        Value::Object(fields) => {
            let own = fields.iter().filter(|(name, _)| !name.starts_with('$'));
            own.map(|(name, field)| (name, without_placeholders(field)))
                .collect()
        }
        other => other.clone(),
    }
}
