//! Remembers lessons by the shape of the object, and spot-checks them.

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
    Answer, Mapping, Probe, Sources, Survey,
    learn::Learner,
    lesson::{Lesson, SitePattern, instances, site_pattern},
    survey::{is_metadata, pattern},
};
use crate::fields::{Path, Site, SiteKind};

const MAX_SHAPES: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const MAX_LESSONS_A_SHAPE: usize = 8;
const CHECK_EVERY: u64 = 256;
const CONTROL_PROBES: usize = 3;

/// The webhook fails on the unchanged object too, so its refusals say nothing about the values in them.
pub struct Flaky;

pub struct Memory {
    shapes: RefCell<LruCache<[u8; 32], Rc<Mutex<Shape>>>>,
}

#[derive(Default)]
struct Shape {
    /// Each with the switches that it has been checked under.
    lessons: Vec<(Lesson, Switches)>,
    uses: u64,
    /// A lesson has proved wrong for an object of this shape, so each one is checked.
    fickle: bool,
}

/// The values that conversions branch on: booleans, enum members, and whether a value is zero.
type Switches = BTreeSet<(SitePattern, String)>;

impl Default for Memory {
    fn default() -> Self {
        Self {
            shapes: RefCell::new(LruCache::new(MAX_SHAPES)),
        }
    }
}

impl Memory {
    /// `confirm` fails if the object has changed, since then the answers were about another one.
    pub async fn map<E: From<Flaky>>(
        &self,
        survey: &Survey<'_>,
        ask: impl AsyncFn(Probe) -> Result<Answer, E>,
        confirm: impl AsyncFn() -> Result<(), E>,
    ) -> Result<Mapping, E> {
        if survey.needed.is_empty() {
            return Ok(survey.mapping(&Sources::new(), &BTreeSet::new()));
        }
        let shape = self
            .shapes
            .borrow_mut()
            .get_or_insert(shape_of(survey), Rc::default)
            .clone();
        // Objects of one shape wait for the first to learn it.
        let mut guard = shape.lock().await;
        let shape = &mut *guard;
        shape.uses += 1;
        let switches = switches(survey);
        let candidates: Vec<_> = shape
            .lessons
            .iter_mut()
            .filter_map(|(lesson, seen)| Some((lesson.apply(survey)?, &*lesson, seen)))
            .collect();
        let trusted = !shape.fickle
            && shape.uses != 2
            && !shape.uses.is_multiple_of(CHECK_EVERY)
            && candidates
                .iter()
                .all(|(sources, ..)| *sources == candidates[0].0);
        if let Some((sources, lesson, _)) = candidates
            .iter()
            .find(|(.., seen)| trusted && switches.is_subset(seen))
        {
            return Ok(survey.mapping(sources, &lesson.stashes));
        }
        let mut refuted = Vec::new();
        for (sources, lesson, seen) in candidates {
            if !refuted.contains(&sources) && spot_check(survey, lesson, &sources, &ask).await? {
                seen.extend(switches);
                shape.fickle |= !refuted.is_empty();
                return Ok(survey.mapping(&sources, &lesson.stashes));
            }
            refuted.push(sources);
        }

        let (mapping, learned) = learn(survey, &ask).await?;
        confirm().await?;
        let sources = learned.as_ref().map(|(_, sources)| sources);
        shape.fickle |= refuted.iter().any(|predicted| Some(predicted) != sources);
        if let Some((lesson, _)) = learned {
            shape.lessons.insert(0, (lesson, switches));
            shape.lessons.truncate(MAX_LESSONS_A_SHAPE);
        }
        Ok(mapping)
    }
}

/// Tries the first and last site of each pattern, and all sites if that leaves any doubt.
async fn learn<E: From<Flaky>>(
    survey: &Survey<'_>,
    ask: &impl AsyncFn(Probe) -> Result<Answer, E>,
) -> Result<(Mapping, Option<(Lesson, Sources)>), E> {
    let mut learner = Learner::new(survey, ask);
    let ends = instances(survey)
        .into_values()
        .flat_map(|indexes| [indexes[0], indexes[indexes.len() - 1]]);
    let sample = Vec::from_iter(BTreeSet::from_iter(ends));
    if sample.len() < survey.sites.len() {
        learner.learn(&sample).await?;
        if learner.unplaced(true).is_empty()
            && learner.unanswered().is_empty()
            && let Some(lesson) = Lesson::of(survey, &learner, &BTreeSet::new())
            && let Some(sources) = lesson.apply(survey)
            && spot_check(survey, &lesson, &sources, ask).await?
        {
            return Ok((
                survey.mapping(&sources, &lesson.stashes),
                Some((lesson, sources)),
            ));
        }
    }
    learner
        .learn(&Vec::from_iter(0..survey.sites.len()))
        .await?;
    let (dropped, unanswered) = (learner.unplaced(false), learner.unanswered());
    if learner.saw_failure && !(dropped.is_empty() && unanswered.is_empty()) {
        for _ in 0..CONTROL_PROBES {
            if !matches!(ask(survey.apply_probe(&[])).await?, Answer::Conflicts(_)) {
                return Err(Flaky.into());
            }
        }
    }
    let lesson = Lesson::of(survey, &learner, &dropped).filter(|_| unanswered.is_empty());
    let learned = lesson.and_then(|lesson| lesson.apply(survey).map(|sources| (lesson, sources)));
    Ok((
        Mapping {
            unanswered,
            ..survey.mapping(&learner.sources, &learner.stashes)
        },
        learned,
    ))
}

/// Changes all sites that should have the same owners in one apply, which must conflict on exactly their sources.
async fn spot_check<E>(
    survey: &Survey<'_>,
    lesson: &Lesson,
    sources: &Sources,
    ask: &impl AsyncFn(Probe) -> Result<Answer, E>,
) -> Result<bool, E> {
    type Group<'s> = (Vec<(&'s Site<'s>, Value)>, BTreeSet<Path>);
    let mut groups: BTreeMap<(bool, Vec<bool>), Group> = BTreeMap::new();
    for (index, paths) in sources {
        let site = &survey.sites[*index];
        // Changing a switch can change what the other sites feed.
        let variation = lesson
            .variation(&site_pattern(survey, site))
            .filter(|_| !is_switch(site));
        let Some(changed) =
            variation.and_then(|variation| variation.apply(site.value, site.schema))
        else {
            continue;
        };
        let owners = survey
            .entries
            .iter()
            .map(|entry| paths.iter().any(|path| entry.fields.contains(path)));
        let (changes, expected) = groups
            .entry((survey.in_status(site), owners.collect()))
            .or_default();
        changes.push((site, changed));
        expected.extend(paths.iter().cloned());
    }
    for (changes, expected) in groups.into_values() {
        let Answer::Conflicts(conflicts) = ask(survey.apply_probe(&changes)).await? else {
            return Ok(false);
        };
        let Some(mut found) = survey.conflicting(&conflicts) else {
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

fn switches(survey: &Survey) -> Switches {
    let scalars = survey
        .sites
        .iter()
        .filter(|site| site.kind == SiteKind::Scalar);
    let position = |site: &Site| match is_switch(site) {
        true => site.value.to_string(),
        false => (site.value == 0 || site.value == "").to_string(),
    };
    scalars
        .map(|site| (site_pattern(survey, site), position(site)))
        .collect()
}

/// Two objects are alike if they have the same paths, and entries name the same paths, apart from keys.
fn shape_of(survey: &Survey) -> [u8; 32] {
    let patterns = |paths: &mut dyn Iterator<Item = &Path>| -> BTreeSet<Path> {
        paths.map(|path| pattern(survey.old, path)).collect()
    };
    let owned = patterns(
        &mut survey
            .owned
            .members()
            .iter()
            .filter(|path| !is_metadata(path)),
    );
    let sites = Vec::from_iter(instances(survey).into_keys());
    Sha256::digest(format!(
        "{:?}",
        (
            survey.version,
            sites,
            owned,
            patterns(&mut survey.needed.iter())
        )
    ))
    .into()
}
