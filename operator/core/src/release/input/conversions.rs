//! The Conversions among the manifests of a release.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use restow_fields::Step;

use super::Release;
use crate::{
    conversion::{Conversion, Conversions},
    release::{Definition, input::yaml_tree::YamlNode},
};

const MAX_CONVERSIONS: usize = 1000;

impl Release {
    /// The document begins at this line of the file's text.
    pub(super) fn add_conversion(
        &mut self,
        json: &str,
        (file, text, line): (&str, &str, usize),
    ) -> Result<(), String> {
        if self.unlinked.len() == MAX_CONVERSIONS {
            return Err(format!(
                "{file}:{line}: the input has more than {MAX_CONVERSIONS} Conversions"
            ));
        }
        let above = text.split_inclusive('\n').take(line.saturating_sub(1));
        let rest = &text[above.map(str::len).sum()..];
        let tree = YamlNode::parse(rest);
        let place = |index: Option<usize>| {
            let path = index.map(|it| [Step::field("spec"), Step::field("moves"), Step::Index(it)]);
            let slot = tree
                .as_ref()
                .zip(path)
                .and_then(|(tree, path)| tree.slot(&path));
            let below = slot.map_or(0, |slot| rest[..slot.start].matches('\n').count());
            format!("{file}:{}", line + below)
        };
        let document =
            serde_json::from_str(json).map_err(|error| format!("{}: {error}", place(None)))?;
        self.unlinked.push(Conversion::parse(document, place)?);
        Ok(())
    }

    /// Of the kind `Thing` in `g.io`, whose versions have these fields in their spec. The last is stored.
    #[cfg(test)]
    pub(crate) fn of_things(
        versions: &[(&str, serde_json::Value)],
        more: &str,
    ) -> Result<Self, String> {
        use restow_fields::testing::object;
        use serde_json::json;

        let defined = versions.iter().map(|(name, spec)| {
            let schema = json!({"openAPIV3Schema": object(json!({"spec": object(spec.clone())}))});
            let is_last = versions.last().is_some_and(|last| last.0 == *name);
            json!({"name": name, "served": true, "storage": is_last, "schema": schema})
        });
        let names = json!({"kind": "Thing", "plural": "things"});
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "things.g.io"},
            "spec": {"group": "g.io", "names": names, "scope": "Namespaced", "versions": Vec::from_iter(defined)},
        });
        let mut release = Self::default();
        release.add("crd.json", crd.to_string().as_bytes())?;
        release.add("moves.yaml", more.as_bytes())?;
        release.link_conversions().map(|()| release)
    }

    /// The CRDs that Conversions name, and that the input lacks.
    pub fn crds_lacked_by_conversions(&self) -> BTreeSet<String> {
        let names = self.unlinked.iter().map(|it| it.crd.clone());
        names.filter(|name| !self.crds.contains_key(name)).collect()
    }

    /// Adds the cluster's CRD as it must be without its webhook: it stores the version that the
    /// Conversions lead to, and serves only those of the same shape.
    pub fn add_without_webhook(&mut self, now: &Definition) -> Result<(), String> {
        let own = Vec::from_iter(self.unlinked.iter().filter(|it| it.crd == now.name()));
        let Some(target) = Conversion::last_version(&own) else {
            return Ok(());
        };
        let next = now
            .storing_without_webhook(target)
            .map_err(|error| error.to_string())?;
        if next.storage() != target {
            return Err(format!("{}: the CRD has no version {target}", own[0].place));
        }
        self.keeps_whole_crds = true;
        self.add_crd(&next.json().to_string(), "apiextensions.k8s.io/v1", None)
    }

    /// Holds each Conversion against its CRD.
    pub fn link_conversions(&mut self) -> Result<(), String> {
        let mut by_crd = BTreeMap::<_, Vec<_>>::new();
        for conversion in std::mem::take(&mut self.unlinked) {
            by_crd
                .entry(conversion.crd.clone())
                .or_default()
                .push(conversion);
        }
        for (name, all) in by_crd {
            let Some(upcoming) = self.crds.get(&name) else {
                let nearest = self
                    .crds
                    .keys()
                    .min_by_key(|it| strsim::levenshtein(it, &name));
                let hint = nearest
                    .map(|it| format!(". The nearest is {it}"))
                    .unwrap_or_default();
                return Err(format!(
                    "{}: the input has no CRD {name:.253}{hint}",
                    all[0].place
                ));
            };
            let released = upcoming.definition().map_err(|error| error.to_string())?;
            self.conversions
                .insert(name, Rc::new(Conversions::new(all, &released)?));
        }
        Ok(())
    }
}
