//! Whether a conversion webhook keeps an object's values, before the new version is stored.
//!
//! No rehearsal goes through that version yet. But on every write the server converts the object to
//! the version of each entry, and takes from that entry what has changed. So a dry run changes one
//! old value, and carries a *witness*: an entry that owns all of the new view. What the witness
//! loses is where the value goes.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
};

use json_patch::PatchOperation;
use restow_fields::{
    FieldSet, Leaf, LeafKind, Path, Pattern, Step, Variation, digest, encodes, is_metadata,
    is_zero, leaves_not_in, locate, patch, sites,
};

use super::{Arrivals, Conversion, Gaps, Paths, ValueCheck, ValueRules, is_data, rules::rule_key};

const MAX_ANSWERS: usize = 8;
const MAX_DESTINATIONS_KEPT: usize = 4096;

/// What has been learned about one old version and one new one.
#[derive(Default)]
pub struct Foresight {
    rules: ValueRules,
    /// Where the values go that arrive in another form.
    destinations: RefCell<HashMap<u64, BTreeSet<Pattern>>>,
}

/// What becomes of one value.
enum Fate {
    /// Holds the paths of the new view that follow it.
    Kept(BTreeSet<Path>),
    /// The new view is the same for some other value.
    Merged,
    Lost,
    Unknown,
}

impl Foresight {
    /// `dry_run` sends a patch through the old version with these fields as the witness, and gives
    /// those that are left of it. It gives `None` if the server refuses, or cannot convert.
    pub async fn check<E>(
        &self,
        conversion: &Conversion<'_>,
        dry_run: impl AsyncFn(Option<PatchOperation>, &FieldSet) -> Result<Option<FieldSet>, E>,
    ) -> Result<ValueCheck, E> {
        let (moved, arrivals) = (conversion.moved(Gaps::Stay), conversion.arrivals());
        let mut check = ValueCheck::default();
        let mut missing = self.rules.follow(&moved, &arrivals).missing;
        let arrived = arrived_patterns(conversion);
        missing.retain(|leaf| {
            let known = self.destinations.borrow();
            let has_arrived = known
                .get(&destination_key(leaf))
                .is_some_and(|all| all.is_subset(&arrived));
            is_data(leaf) && !has_arrived && (!leaf.is_default || leaf.is_replaced)
        });
        if missing.is_empty() {
            return Ok(check);
        }

        let (witness, all) = (witness(conversion), conversion.all_leaves());
        // A webhook's stamps change with no change at all.
        let steady = dry_run(None, &witness).await?;
        let mut lost = Vec::new();
        for leaf in missing {
            let fate = match &steady {
                Some(steady) => trace(conversion, leaf, steady, &dry_run).await?,
                None => Fate::Unknown,
            };
            match fate {
                Fate::Kept(followers) => self.learn(conversion, leaf, &followers, &arrivals),
                Fate::Unknown if conversion.has_unmistakably(leaf, &all, &arrivals) => {}
                Fate::Unknown if may_be_dropped(conversion, leaf, &arrivals) => lost.push(leaf),
                // One of the values that become one comes back, and only a rehearsal shows which.
                Fate::Merged if leaf.is_switch && !leaf.is_replaced => {
                    _ = check.unproven.insert(conversion.path_of(&leaf.path))
                }
                Fate::Unknown => _ = check.unproven.insert(conversion.path_of(&leaf.path)),
                Fate::Merged => _ = check.changed.insert(conversion.path_of(&leaf.path)),
                Fate::Lost => lost.push(leaf),
            }
        }
        check.lost = outermost(conversion, &lost, &all);
        Ok(check)
    }

    fn learn(
        &self,
        conversion: &Conversion,
        leaf: &Leaf,
        followers: &BTreeSet<Path>,
        arrivals: &Arrivals,
    ) {
        self.rules.learn(leaf, arrivals);
        let is_copied = self
            .rules
            .follow(std::slice::from_ref(leaf), arrivals)
            .missing
            .is_empty();
        let mut known = self.destinations.borrow_mut();
        if !is_copied && known.len() < MAX_DESTINATIONS_KEPT {
            let patterns = followers
                .iter()
                .map(|path| Pattern::of(path, &conversion.to.schema));
            let present = &BTreeSet::from_iter(patterns) & &arrived_patterns(conversion);
            if !present.is_empty() || is_zero(&leaf.value) {
                known.insert(destination_key(leaf), present);
            }
        }
    }
}

/// A text with other separators may have a part that the webhook has no place for.
fn destination_key(leaf: &Leaf) -> u64 {
    let text = leaf.value.as_str().unwrap_or_default();
    let separators = BTreeSet::from_iter(text.chars().filter(|c| !c.is_alphanumeric()));
    digest((rule_key(leaf), separators))
}

/// Every part of a value must make a difference: a webhook can keep the host of a URL alone, or
/// give two members of an enum one name.
async fn trace<E>(
    conversion: &Conversion<'_>,
    leaf: &Leaf,
    steady: &FieldSet,
    dry_run: &impl AsyncFn(Option<PatchOperation>, &FieldSet) -> Result<Option<FieldSet>, E>,
) -> Result<Fate, E> {
    let (mut followers, mut answers, mut is_merged) = (BTreeSet::new(), 0, false);
    let is_stashed = is_stashed(conversion, leaf);
    for operations in changes(conversion, leaf) {
        for operation in operations {
            let Some(left) = dry_run(Some(operation), steady).await? else {
                continue;
            };
            let mut released = steady.difference(&left).members();
            released.retain(|path| is_stashed || !is_metadata(path));
            is_merged |= released.is_empty();
            followers.extend(released);
            answers += 1;
            if answers == MAX_ANSWERS {
                break;
            }
        }
        if answers > 0 {
            break;
        }
    }
    Ok(match (answers, followers.is_empty()) {
        (0, _) => Fate::Unknown,
        (_, true) => Fate::Lost,
        _ if is_merged && !has_same_value(conversion, leaf, &followers) => Fate::Merged,
        _ => Fate::Kept(followers),
    })
}

/// The changes to try, and those to fall back on if none gets an answer.
fn changes(conversion: &Conversion, leaf: &Leaf) -> [Vec<PatchOperation>; 2] {
    let mut replacements = Vec::new();
    if leaf.kind == LeafKind::Value {
        let all = Variation::all(&leaf.value, conversion.from.schema.at(&leaf.path));
        // Text that is added shows nothing about the text that is there. And where an enum's empty
        // member means the same as another, it is that other which comes back.
        let is_telling = |(variation, varied): &&(Variation, _)| match variation {
            _ if all.len() == 1 => true,
            Variation::Append => false,
            Variation::Choice(_) => !is_zero(varied),
            _ => true,
        };
        let telling = all.iter().filter(is_telling);
        replacements
            .extend(telling.map(|(_, varied)| patch::replace(&leaf.pointer, varied.clone())));
    }
    [replacements, vec![patch::remove(&leaf.pointer)]]
}

/// Of several values that become one, this is the one that stays.
fn has_same_value(conversion: &Conversion, leaf: &Leaf, followers: &BTreeSet<Path>) -> bool {
    let Some(converted) = conversion.converted else {
        return false;
    };
    let all = sites(converted, &conversion.to.schema);
    all.iter()
        .any(|site| followers.contains(site.unit()) && encodes(site.value, &leaf.value))
}

/// Whether a label or annotation of the new view holds the value.
fn is_stashed(conversion: &Conversion, leaf: &Leaf) -> bool {
    let Some(converted) = conversion.converted else {
        return false;
    };
    let arrivals = leaves_not_in(converted, conversion.content, &conversion.to.schema);
    let mut in_metadata = arrivals.iter().filter(|arrival| arrival.is_in_metadata());
    in_metadata.any(|arrival| encodes(&arrival.value, &leaf.value))
}

/// Whether nothing has arrived that could stand for the value.
fn may_be_dropped(conversion: &Conversion, leaf: &Leaf, arrivals: &Arrivals) -> bool {
    !leaf.is_switch
        && !is_stashed(conversion, leaf)
        && arrivals
            .beside(leaf)
            .all(|(_, arrival)| !encodes(&arrival.value, &leaf.value))
}

/// Names the outermost paths of which nothing is kept, as the migration will, so that one
/// `--allow-loss` serves both.
fn outermost(conversion: &Conversion, lost: &[&Leaf], all: &[Leaf]) -> Paths {
    let gone = BTreeSet::from_iter(lost.iter().map(|leaf| &leaf.path[..]));
    let kept = all.iter().filter(|leaf| !gone.contains(&leaf.path[..]));
    let holds_kept = BTreeSet::from_iter(
        kept.flat_map(|leaf| (0..=leaf.path.len()).map(|depth| &leaf.path[..depth])),
    );
    let named = |leaf: &&Leaf| {
        let is_gone = |path: &&[Step]| {
            let stays = conversion
                .converted
                .is_some_and(|view| locate(view, &conversion.from.schema, path).is_some());
            !holds_kept.contains(path) && !stays
        };
        let mut starts = (1..leaf.path.len()).map(|depth| &leaf.path[..depth]);
        conversion.path_of(starts.find(is_gone).unwrap_or(&leaf.path))
    };
    lost.iter().map(named).collect()
}

/// All of the new view, and the fields that it leaves out: a changed value can make one appear.
fn witness(conversion: &Conversion) -> FieldSet {
    let (mut owned, schema) = (FieldSet::default(), &conversion.to.schema);
    for site in conversion
        .converted
        .map(|view| sites(view, schema))
        .unwrap_or_default()
    {
        owned.insert(site.unit());
        if site.unit() == site.path
            && site.value.is_object()
            && !site.schema.is_atomic()
            && !is_metadata(&site.path)
        {
            for name in site.schema.declared() {
                owned.insert(&[&site.path[..], &[Step::field(name)]].concat());
            }
        }
    }
    owned
}

/// Where the new view holds something that the old one does not.
fn arrived_patterns(conversion: &Conversion) -> BTreeSet<Pattern> {
    let schema = &conversion.to.schema;
    let all = conversion
        .converted
        .map(|view| sites(view, schema))
        .unwrap_or_default();
    let arrived = all
        .iter()
        .filter(|site| conversion.content.pointer(site.pointer.as_str()) != Some(site.value));
    arrived
        .map(|site| Pattern::of(site.unit(), schema))
        .collect()
}
