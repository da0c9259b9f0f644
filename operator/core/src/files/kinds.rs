//! What a release makes of one manifest, or of a version that is named where no manifest can be read.

use std::{cell::OnceCell, collections::BTreeMap, rc::Rc};

use kube::core::Version as KubeVersion;
use restow_fields::{Difference, Path, Step};
use serde_json::Value;

use super::{Folder, fit};
use crate::{
    conversion::{Conversions, Traced},
    findings::PathList,
    model::{Options, Resource, VersionPlan, parse_version_name, split_api_version},
    release::{
        input::{Release, Upcoming},
        validation::NewRules,
    },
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
    upcoming: &'a Upcoming,
    /// Of the target version.
    rules: OnceCell<Option<NewRules>>,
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
                Kind {
                    plan,
                    conversions,
                    upcoming,
                    rules: OnceCell::new(),
                },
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

    pub fn has_kind_or_group_in(&self, text: &str) -> bool {
        self.has_group_in(text, "") || self.all.keys().any(|(_, kind)| text.contains(kind))
    }

    /// `None` unless the release has the kind in exactly one group.
    pub fn group_of(&self, kind: &str) -> Option<&str> {
        let mut groups = self.all.keys().filter(|key| key.1 == kind);
        let first = groups.next().filter(|_| groups.next().is_none());
        first.map(|key| key.0.as_str())
    }

    pub fn new_name_of(&self, group: &str) -> Option<&str> {
        self.renamed.get(group).map(String::as_str)
    }

    /// With no `kind`, whether each kind of the group leaves this version.
    pub fn is_outdated(&self, api_version: &str, kind: Option<&str>) -> bool {
        let mut ways = self.ways(api_version, kind).peekable();
        parse_version_name(split_api_version(api_version).1).is_ok()
            && ways.peek().is_some()
            && ways.all(|way| way.from != way.to || way.is_renamed)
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
        (cluster, folder): (&dyn ClusterView, &dyn Folder),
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
        if way.from != way.to && !way.is_declared() {
            way.check_direction().map_err(obstacle)?;
            traced = way
                .past_webhook(manifest, traced, cluster)
                .map_err(obstacle)?;
        }
        if let Some(conversions) = conversions {
            let moved = conversions
                .mover_for_files(way.from)
                .apply(traced, &|_| false);
            traced = moved.map_err(|failure| obstacle(failure.message()))?;
        }
        traced.set_text("apiVersion", &resource.api_version(way.to));
        let converted = traced.value();
        if converted == *manifest {
            return Ok(None);
        }
        if let Some((inside, fault)) = fit::misfit(&converted, resource.schema(way.to)) {
            return Err(Obstacle {
                path: [path, &inside].concat(),
                reason: format!(
                    "the release's {} {fault}. A Conversion can move or drop the value",
                    way.to
                ),
            });
        }
        // A manifest that lacked a required field before is a part of an object, or admission fills it.
        let is_partial = || {
            let old = way.with_old_version(cluster);
            old.is_some_and(|old| fit::missing(manifest, old.schema(way.from)).is_some())
                || folder.takes_file_as_patch()
        };
        match fit::refusal(&converted, resource.schema(way.to), way.rules())
            .filter(|_| !is_partial())
        {
            Some(fault) => Err(obstacle(format!("the release's {} {fault}", way.to))),
            None => Ok(Some(traced)),
        }
    }

    /// The new `apiVersion` for a template or a patch, whose `text` cannot be moved, and may not be
    /// known. `None` if nothing is due.
    pub fn version_alone(
        &self,
        (api_version, kind): (&str, Option<&str>),
        text: Option<&str>,
        cluster: &dyn ClusterView,
    ) -> Result<Option<String>, String> {
        let mut answers = Vec::new();
        for way in self.ways(api_version, kind) {
            let (from, to) = (way.from, way.to);
            if let Some((conversions, text)) = way.conversions().zip(text) {
                check_unmoved(conversions, from, text)?;
            }
            let has_moves = way.conversions().is_some_and(|it| it.have_moves_from(from));
            let shows_all_fields = text.is_some_and(|text| !text.contains("{{"));
            let checked = match () {
                () if from == to || (way.is_declared() && shows_all_fields) => Ok(()),
                () if has_moves && !shows_all_fields => {
                    Err("values move, and it does not show which ones it has".to_owned())
                }
                () => way
                    .check_direction()
                    .and_then(|()| way.check_shapes(cluster)),
            };
            checked.map_err(|cause| format!("{cause}. Change it to {to} by hand"))?;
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

    /// For a patch that names no version.
    pub fn check_unmoved(
        &self,
        (group, kind): (&str, Option<&str>),
        text: &str,
    ) -> Result<(), String> {
        let any_version = format!("{group}/");
        let mut all = self
            .ways(&any_version, kind)
            .filter_map(|way| way.kind.conversions);
        all.try_for_each(|it| check_unmoved(it, it.first_version(), text))
    }
}

fn check_unmoved(conversions: &Conversions, version: &str, text: &str) -> Result<(), String> {
    match conversions.named_in(version, text) {
        Some(path) => Err(format!(
            "{path} moves, and restow cannot move it here. Change it by hand"
        )),
        None => Ok(()),
    }
}

impl Way<'_> {
    fn conversions(&self) -> Option<&Conversions> {
        self.kind.conversions.filter(|it| it.target() == self.to)
    }

    /// A Conversion says what differs between the two versions.
    fn is_declared(&self) -> bool {
        self.conversions().is_some_and(|it| it.leave(self.from))
    }

    fn rules(&self) -> Option<&NewRules> {
        let Kind {
            upcoming, rules, ..
        } = self.kind;
        let all = || NewRules::all_of(upcoming.definition().ok()?.schema(&self.kind.plan.target));
        rules
            .get_or_init(all)
            .as_ref()
            .filter(|_| self.to == self.kind.plan.target)
    }

    /// The cluster's CRD or the release's, whichever has the version that the file names.
    fn with_old_version(&self, cluster: &dyn ClusterView) -> Option<Rc<Resource>> {
        let known = cluster.resource(&self.crd).into_iter();
        let mut known = known.chain([self.kind.plan.resource.clone()]);
        known.find(|resource| resource.version(self.from).is_some())
    }

    /// A file can be ahead of the release that was given by mistake.
    fn check_direction(&self) -> Result<(), String> {
        let age = |name| KubeVersion::parse(name).generation();
        let is_known = self.kind.plan.resource.version(self.from).is_some();
        match is_known || self.is_renamed || age(self.from) < age(self.to) {
            true => Ok(()),
            false => Err(format!(
                "{:.63} is newer than the release's {}, and no Conversion leads back from it",
                self.from, self.to
            )),
        }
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
        let Some(old) = self.with_old_version(cluster) else {
            return Err(format!(
                "neither the release nor a cluster has {from}, to compare it with {to}"
            ));
        };
        let Difference { gaps, retyped, .. } =
            Difference::between(old.schema(from), released.schema(to));
        let mut unlike = gaps.into_iter().map(|gap| gap.path).chain(retyped);
        // No manifest has a status.
        match unlike.find(|path| !path.starts_with("status")) {
            Some(path) => Err(format!("{from} and {to} differ at {path}")),
            None => Ok(()),
        }
    }
}
