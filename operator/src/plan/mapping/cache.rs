//! Remembers rules by the shape of the object, and spot-checks them.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    num::NonZeroUsize,
    rc::Rc,
};

use lru::LruCache;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use super::{
    Answer, Mapping, ObjectPaths, Probe, Sources,
    learn::Prober,
    paths::{is_metadata, pattern},
    rules::{PathRules, SitePattern, instances, site_pattern},
};
use crate::{
    fields::{Path, Site, SiteKind},
    plan::Endpoint,
};

const MAX_SHAPES: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const MAX_RULE_SETS_A_SHAPE: usize = 8;
const CHECK_EVERY: u64 = 256;
const CONTROL_PROBES: usize = 3;

/// The webhook fails on the unchanged object too, so its refusals say nothing about the values in
/// them.
pub struct UnreliableWebhook;

pub struct RuleCache {
    shapes: RefCell<LruCache<[u8; 32], Rc<Mutex<Shape>>>>,
}

#[derive(Default)]
struct Shape {
    /// Each with the switches that it has been checked under.
    rule_sets: Vec<(PathRules, Switches)>,
    uses: u64,
    /// A set of rules has proved wrong for an object of this shape, so each one is checked.
    depends_on_values: bool,
}

/// The values that conversions branch on: booleans, enum members, and whether a value is zero.
type Switches = BTreeSet<(SitePattern, String)>;

impl Default for RuleCache {
    fn default() -> Self {
        Self {
            shapes: RefCell::new(LruCache::new(MAX_SHAPES)),
        }
    }
}

impl RuleCache {
    /// `confirm` fails if the object has changed, since then the answers were about another one.
    pub async fn map<E: From<UnreliableWebhook>>(
        &self,
        object: &ObjectPaths<'_>,
        ask: impl AsyncFn(Probe) -> Result<Answer, E>,
        confirm: impl AsyncFn() -> Result<(), E>,
    ) -> Result<Mapping, E> {
        if object.needed.is_empty() {
            return Ok(object.mapping(&Sources::new(), &BTreeSet::new()));
        }
        let shape = self
            .shapes
            .borrow_mut()
            .get_or_insert(shape_of(object), Rc::default)
            .clone();
        // Objects of one shape wait for the first to learn it.
        let mut guard = shape.lock().await;
        let shape = &mut *guard;
        shape.uses += 1;
        let switches = switches(object);
        let candidates: Vec<_> = shape
            .rule_sets
            .iter_mut()
            .filter_map(|(rules, seen)| Some((rules.apply(object)?, &*rules, seen)))
            .collect();
        let trusted = !shape.depends_on_values
            && shape.uses != 2
            && !shape.uses.is_multiple_of(CHECK_EVERY)
            && candidates
                .iter()
                .all(|(sources, ..)| *sources == candidates[0].0);
        if let Some((sources, rules, _)) = candidates
            .iter()
            .find(|(.., seen)| trusted && switches.is_subset(seen))
        {
            return Ok(object.mapping(sources, &rules.stashes));
        }
        let mut refuted = Vec::new();
        for (sources, rules, seen) in candidates {
            if !refuted.contains(&sources) && spot_check(object, rules, &sources, &ask).await? {
                seen.extend(switches);
                shape.depends_on_values |= !refuted.is_empty();
                return Ok(object.mapping(&sources, &rules.stashes));
            }
            refuted.push(sources);
        }

        let (mapping, learned) = learn(object, &ask).await?;
        confirm().await?;
        let sources = learned.as_ref().map(|(_, sources)| sources);
        shape.depends_on_values |= refuted.iter().any(|predicted| Some(predicted) != sources);
        if let Some((rules, _)) = learned {
            shape.rule_sets.insert(0, (rules, switches));
            shape.rule_sets.truncate(MAX_RULE_SETS_A_SHAPE);
        }
        Ok(mapping)
    }
}

/// Tries the first and last site of each pattern, and all sites if that leaves any doubt.
async fn learn<E: From<UnreliableWebhook>>(
    object: &ObjectPaths<'_>,
    ask: &impl AsyncFn(Probe) -> Result<Answer, E>,
) -> Result<(Mapping, Option<(PathRules, Sources)>), E> {
    let mut prober = Prober::new(object, ask);
    let ends = instances(object)
        .into_values()
        .flat_map(|indexes| [indexes[0], indexes[indexes.len() - 1]]);
    let sample = Vec::from_iter(BTreeSet::from_iter(ends));
    if sample.len() < object.sites.len() {
        prober.learn(&sample).await?;
        if prober.unplaced_patterns().is_empty()
            && prober.unanswered().is_empty()
            && let Some(rules) = PathRules::of(object, &prober, &BTreeSet::new())
            && let Some(sources) = rules.apply(object)
            && spot_check(object, &rules, &sources, ask).await?
        {
            return Ok((
                object.mapping(&sources, &rules.stashes),
                Some((rules, sources)),
            ));
        }
    }
    prober.learn(&Vec::from_iter(0..object.sites.len())).await?;
    let (dropped, unanswered) = (prober.unplaced(), prober.unanswered());
    if prober.saw_failure && !(dropped.is_empty() && unanswered.is_empty()) {
        for _ in 0..CONTROL_PROBES {
            if !matches!(ask(object.apply_probe(&[])).await?, Answer::Conflicts(_)) {
                return Err(UnreliableWebhook.into());
            }
        }
    }
    let rules = PathRules::of(object, &prober, &dropped).filter(|_| unanswered.is_empty());
    let learned = rules.and_then(|rules| rules.apply(object).map(|sources| (rules, sources)));
    Ok((
        Mapping {
            unanswered,
            ..object.mapping(&prober.sources, &prober.stashes)
        },
        learned,
    ))
}

/// Changes all sites that should have the same owners in one apply, which must conflict on exactly
/// their sources.
async fn spot_check<E>(
    object: &ObjectPaths<'_>,
    rules: &PathRules,
    sources: &Sources,
    ask: &impl AsyncFn(Probe) -> Result<Answer, E>,
) -> Result<bool, E> {
    type Group<'s> = (Vec<(&'s Site<'s>, Value)>, BTreeSet<Path>);
    let mut groups: BTreeMap<(Endpoint, Vec<bool>), Group> = BTreeMap::new();
    for (index, paths) in sources {
        let site = &object.sites[*index];
        // Changing a switch can change what the other sites feed.
        let variation = rules
            .variation(&site_pattern(object, site))
            .filter(|_| !is_switch(site));
        let Some(changed) =
            variation.and_then(|variation| variation.apply(site.value, site.schema))
        else {
            continue;
        };
        let owners = object
            .entries
            .iter()
            .map(|entry| paths.iter().any(|path| entry.fields.contains(path)));
        let (changes, expected) = groups
            .entry((object.endpoint_for(site), owners.collect()))
            .or_default();
        changes.push((site, changed));
        expected.extend(paths.iter().cloned());
    }
    for (changes, expected) in groups.into_values() {
        let Answer::Conflicts(conflicts) = ask(object.apply_probe(&changes)).await? else {
            return Ok(false);
        };
        let Some(mut found) = object.conflicting(&conflicts) else {
            return Ok(false);
        };
        found.retain(|path| !is_metadata(path) || expected.contains(path));
        if found != expected {
            return Ok(false);
        }
    }
    Ok(true)
}

fn is_switch(site: &Site) -> bool {
    site.value.is_boolean() || !site.schema.choices.is_empty()
}

fn switches(object: &ObjectPaths) -> Switches {
    let scalars = object
        .sites
        .iter()
        .filter(|site| site.kind == SiteKind::Scalar);
    let position = |site: &Site| match is_switch(site) {
        true => site.value.to_string(),
        false => (site.value == 0 || site.value == "").to_string(),
    };
    scalars
        .map(|site| (site_pattern(object, site), position(site)))
        .collect()
}

/// Two objects are alike if they have the same paths, and entries name the same paths, apart from
/// keys.
fn shape_of(object: &ObjectPaths) -> [u8; 32] {
    let patterns = |paths: &mut dyn Iterator<Item = &Path>| -> BTreeSet<Path> {
        paths.map(|path| pattern(object.old, path)).collect()
    };
    let owned = patterns(
        &mut object
            .owned
            .members()
            .iter()
            .filter(|path| !is_metadata(path)),
    );
    let sites = Vec::from_iter(instances(object).into_keys());
    Sha256::digest(format!(
        "{:?}",
        (
            object.version,
            sites,
            owned,
            patterns(&mut object.needed.iter())
        )
    ))
    .into()
}
