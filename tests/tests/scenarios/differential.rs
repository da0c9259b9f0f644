//! Generates schemas, conversions and managers, and compares the server's conflicts and pruning
//! before and after.
//!
//! `RESTOW_SEEDS=100..400` chooses other seeds.

use rand::{Rng, SeedableRng, rngs::StdRng, seq::SliceRandom};
use restow_tests::reshape::{Conversion, Section, catalog, dependent_changes, merge};

use crate::{
    prelude::*,
    webhook_ownership::{reshaped, with_old_keys_owned},
};

const OBJECTS: [&str; 4] = ["a", "b", "c", "d"];
const APPLIERS: [&str; 3] = ["alice", "bob", "carol"];

fn conversion(random: &mut StdRng) -> Conversion {
    let mut changes = Vec::new();
    for section in [
        Section::Spec,
        Section::Status,
        Section::Nested,
        Section::Items,
    ] {
        let mut candidates = [catalog(), dependent_changes()].concat();
        candidates.retain(|change| section == Section::Spec || !change.uses_annotations());
        candidates.shuffle(random);
        // They are few, and the hardest.
        if random.random_bool(0.5) {
            candidates.sort_by_key(|change| {
                dependent_changes()
                    .iter()
                    .all(|other| other.name != change.name)
            });
        }
        changes.extend(
            candidates
                .into_iter()
                .take(random.random_range(1..=3))
                .map(|change| (section, change)),
        );
    }
    // Lenient, so that the server can answer what an applier would prune before the migration too.
    Conversion {
        changes,
        strict: false,
        noisy: random.random_bool(0.5),
    }
}

/// Deals each piece of each change to one manager or two, or to nobody.
fn populate(kind: &Kind, conversion: &Conversion, name: &str, random: &mut StdRng) {
    let writers = [
        "alice v1",
        "bob v1",
        "carol v1",
        "controller v1 status",
        "dave v1",
        "prober v1 status",
    ];
    let mut manifests = writers.map(|_| json!({}));
    manifests[0] = json!({"spec": {"id": "x"}});
    for (section, change) in &conversion.changes {
        for item in 0..if *section == Section::Items { 2 } else { 1 } {
            for piece in (change.sample)(random.random_range(0..50)) {
                let piece = match section {
                    Section::Spec => json!({"spec": piece}),
                    Section::Status => json!({"status": piece}),
                    Section::Nested => json!({"spec": {"inner": piece}}),
                    Section::Items => {
                        json!({
                            "spec": {
                                "parts": [with(piece, json!({"id": format!("{name}{item}")}))],
                            },
                        })
                    }
                };
                // The last two writers send merge patches, which would replace a list.
                let candidates: &[usize] = match (section, piece.to_string().contains('[')) {
                    (Section::Status, true) => &[3],
                    (Section::Status, false) => &[3, 5],
                    (_, true) => &[0, 1, 2],
                    (_, false) => &[0, 1, 2, 4],
                };
                for _ in 0..[0, 1, 1, 1, 1, 1, 2, 2][random.random_range(0..8)] {
                    merge(
                        &mut manifests[candidates[random.random_range(0..candidates.len())]],
                        &piece,
                    );
                }
            }
        }
    }
    for (index, (writer, manifest)) in writers.into_iter().zip(manifests).enumerate() {
        if index < 4 {
            kind.apply(writer, name, manifest)
        } else {
            kind.update(writer, name, manifest)
        }
        .ok();
    }
}

/// Each scalar of spec, with list items named by what they hold so that their order does not count.
fn values(value: &Value, path: String, found: &mut Vec<String>) {
    let key = |item: &Value| {
        ["id", "name", "type"]
            .iter()
            .find_map(|key| item[key].as_str())
            .unwrap_or("")
            .to_owned()
    };
    match value {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(name, field)| values(field, format!("{path}.{name}"), found)),
        Value::Array(items) => items
            .iter()
            .for_each(|item| values(item, format!("{path}[{}]", key(item)), found)),
        Value::Null => {}
        // The webhook makes these up. Nobody owns them, so they stay once it is gone.
        _ if path.ends_with(".heading") || path.ends_with(".origin") => {}
        // A change of the direction conflicts with the owners of what it swaps, so they share it.
        _ if [".direction", ".source", ".dest"]
            .iter()
            .any(|end| path.ends_with(end)) => {}
        // Merged from two fields, it is shared, and stays whole while either owner keeps it.
        _ if path.ends_with(".reference") => found.push(path),
        scalar => found.push(format!("{path}={scalar}")),
    }
}

/// What is left once the applier applies nothing, read through v2.
fn left_without(
    kind: &Kind,
    applier: &str,
    version: &str,
    name: &str,
    conversion: &Conversion,
) -> Vec<String> {
    let mut left = kind
        .apply(&format!("{applier} {version} dry-run"), name, json!({}))
        .ok();
    if version == "v1" {
        conversion.convert(&mut left, "v2").unwrap();
    }
    let mut found = Vec::new();
    values(&left["spec"], String::new(), &mut found);
    found
}

/// Gives the number of owned values and of prunings that it compared.
fn compare(seed: u64) -> (usize, usize) {
    let mut random = StdRng::seed_from_u64(seed);
    let conversion = conversion(&mut random);
    let names = Vec::from_iter(
        conversion
            .changes
            .iter()
            .map(|(section, change)| (section, change.name)),
    );
    println!("seed {seed}: {names:?}");
    let (widgets, _webhook) = reshaped(&conversion);
    OBJECTS
        .iter()
        .for_each(|name| populate(&widgets, &conversion, name, &mut random));
    let prunings = |version| {
        OBJECTS
            .map(|name| APPLIERS.map(|by| left_without(&widgets, by, version, name, &conversion)))
    };
    let pruned_before = prunings("v1");
    widgets.store_as("v2");
    let is_served = random.random_bool(0.7);
    widgets.serve("v1", is_served);
    let state = || {
        OBJECTS.map(|name| {
            (
                widgets.owners("v2", name),
                widgets.left_by("stranger v2", name, json!({})),
            )
        })
    };
    let (before, stored) = (state(), widgets.snapshot());

    migrate(&widgets, if is_served { "--retire v1" } else { ANY_LOSS }).done();

    widgets.assert_migrated_to("v2");
    widgets.remove("v1").ok();
    let (after, pruned_after) = (state(), prunings("v2"));
    for (index, name) in OBJECTS.into_iter().enumerate() {
        let context = format!(
            "seed {seed}, object {name}\nwas {}\nis {}",
            stored[name],
            widgets.stored(name)
        );
        assert_same(
            &after[index].0,
            &with_old_keys_owned(before[index].0.clone()),
            &context,
        );
        assert_eq!(after[index].1, before[index].1, "{context}");
        for (now, before) in pruned_after[index].iter().zip(&pruned_before[index]) {
            assert_same(now, before, &context);
        }
    }
    (
        before.iter().map(|(owners, _)| owners.len()).sum(),
        OBJECTS.len() * APPLIERS.len(),
    )
}

#[test]
fn conflicts_and_pruning_are_the_same_before_and_after() {
    let _kept_between_seeds = ControlPlane::shared();
    let (mut values, mut prunings, mut failed) = (0, 0, Vec::new());
    for seed in seeds(0..4) {
        match std::panic::catch_unwind(|| compare(seed)) {
            Ok(compared) => (values, prunings) = (values + compared.0, prunings + compared.1),
            Err(_) => failed.push(seed),
        }
    }
    println!("compared the owners of {values} values, and {prunings} prunings");
    assert_eq!(failed, [0; 0], "the seeds that differ");
    assert!(values > 0);
}
