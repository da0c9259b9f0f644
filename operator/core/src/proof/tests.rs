use std::collections::BTreeSet;

use proptest::{collection::vec, prelude::*};
use restow_fields::testing::seeded;

use super::*;
use crate::{
    findings::{EntryFinding, Restoration},
    model::Options,
    rewrite::{Due, Returned},
};

fn fingerprint(generation: i64) -> Fingerprint {
    Fingerprint::new(generation, &Options::default(), Mode::Write)
}

fn unsettled() -> SweepState {
    SweepState::new(fingerprint(1), Mode::Write, Coverage::AllObjects)
}

fn settled() -> SweepState {
    let mut state = unsettled();
    state.record(Event::Settled);
    state
}

fn name(text: &str) -> ObjectName {
    ObjectName::parse(text)
}

fn rewritten() -> Outcome {
    let converted = vec![("alice".to_owned(), "v1".to_owned())];
    Outcome::Rewritten {
        rewrite: Box::new(Rewrite {
            converted,
            ..Rewrite::default()
        }),
        findings: Vec::new(),
    }
}

fn nothing_due() -> Outcome {
    Outcome::NotRewritten(Vec::new())
}

fn blocked() -> Outcome {
    Outcome::NotRewritten(vec![Finding::TooLarge])
}

fn damaged() -> Outcome {
    let finding = Finding::Entry(EntryFinding::EntriesDamaged {
        restoration: Restoration::Done,
        managers: BTreeSet::new(),
    });
    Outcome::Rewritten {
        rewrite: Box::default(),
        findings: vec![finding],
    }
}

fn finished(object: &str, outcome: Outcome) -> Event {
    Event::ListedObjectFinished {
        name: name(object),
        outcome,
        entries: Some(Vec::new()),
    }
}

fn page_of(objects: &[&str], next: Option<&str>) -> Event {
    let names = objects.iter().map(|object| name(object)).collect();
    Event::PageListed {
        names,
        next: next.map(str::to_owned),
        remaining: 0,
    }
}

/// A list of one page.
fn list<const N: usize>(state: &mut SweepState, kind: ListKind, objects: [(&str, Outcome); N]) {
    state.record(Event::ListStarted(kind));
    state.record(page_of(
        &objects.each_ref().map(|(object, _)| *object),
        None,
    ));
    for (object, outcome) in objects {
        state.record(finished(object, outcome));
    }
}

#[test]
fn an_early_list_proves_nothing_and_spares_only_objects_that_nobody_has_written_since() {
    let stored_as = |version: &str| Outcome::Rewritten {
        rewrite: Box::new(Rewrite {
            stored_as: version.to_owned(),
            ..Rewrite::default()
        }),
        findings: Vec::new(),
    };
    for (name, seen, is_proven) in [("a", "7", true), ("a", "8", false), ("b", "7", false)] {
        let mut state = unsettled();
        list(&mut state, ListKind::Early, [("a", stored_as("7"))]);
        state.record(Event::Settled);
        list(&mut state, ListKind::Last, [("a", nothing_due())]);
        assert!(state.proof().is_none());

        let as_left = Outcome::AsLeftEarly(seen.to_owned());
        list(&mut state, ListKind::First, [(name, as_left)]);
        list(&mut state, ListKind::Last, [(name, nothing_due())]);

        assert_eq!(state.proof().is_some(), is_proven, "{name} at {seen}");
    }
}

#[test]
fn the_proof_needs_a_rewrite_of_every_object_and_then_a_last_list() {
    let mut state = settled();

    list(
        &mut state,
        ListKind::First,
        [("a", rewritten()), ("b", rewritten())],
    );
    assert!(state.proof().is_none() && state.needs_last_list());
    list(
        &mut state,
        ListKind::Last,
        [("a", nothing_due()), ("b", nothing_due())],
    );

    let proof = state.proof().unwrap();
    assert!(proof.is_for(&fingerprint(1)) && !proof.is_for(&fingerprint(2)));
}

#[test]
fn rewrites_before_the_resource_has_settled_prove_nothing() {
    let mut state = unsettled();

    list(&mut state, ListKind::First, [("a", rewritten())]);
    state.record(Event::Settled);
    list(&mut state, ListKind::Last, [("a", nothing_due())]);

    assert!(state.proof().is_none());
    assert_eq!(
        state.first_step(RoundScope::Retry),
        NextStep::List(ListKind::First)
    );
}

#[test]
fn a_sweep_that_does_not_rewrite_every_object_can_be_clear_and_gives_no_proof() {
    for (mode, coverage) in [
        (Mode::DryRun, Coverage::AllObjects),
        (Mode::Write, Coverage::StaleEntries),
    ] {
        let mut state = SweepState::new(fingerprint(1), mode, coverage);

        list(&mut state, ListKind::First, [("a", nothing_due())]);

        assert!(state.is_clear() && state.proof().is_none());
    }
}

#[test]
fn a_404_is_believed_only_once_a_list_lacks_the_object() {
    let mut state = settled();
    list(&mut state, ListKind::First, [("a", Outcome::Deleted)]);
    assert!(state.needs_last_list());

    list(&mut state, ListKind::Last, [("a", Outcome::Deleted)]);
    assert!(state.proof().is_none() && state.may_clear_by_itself());

    list(&mut state, ListKind::Rescan, []);
    assert!(state.proof().is_some());
}

#[test]
fn a_few_blocked_objects_are_retried_by_name_and_are_skipped_by_the_last_list() {
    let mut state = settled();
    list(
        &mut state,
        ListKind::First,
        [("a", blocked()), ("b", rewritten())],
    );

    state.record(Event::ListStarted(ListKind::Last));
    assert_eq!(state.due(&name("a")), None);
    assert_eq!(
        state.due(&name("b")),
        Some(Due {
            may_be_stored_as_old: false,
            returned: Returned::Everyone
        })
    );

    state.record(Event::RoundStarted(RoundScope::Retry));
    assert_eq!(
        state.first_step(RoundScope::Retry),
        NextStep::ReadByName(vec![name("a")])
    );
    assert_eq!(
        state.first_step(RoundScope::Rescan),
        NextStep::List(ListKind::Rescan)
    );
    assert_eq!(
        state.due(&name("a")),
        Some(Due {
            may_be_stored_as_old: true,
            returned: Returned::Nobody
        })
    );
}

#[test]
fn a_converted_manager_is_left_alone_until_someone_asks_and_then_converted_on_every_object() {
    let mut state = settled();
    list(
        &mut state,
        ListKind::First,
        [("a", rewritten()), ("b", rewritten())],
    );
    let left_alone_on_b = |state: &mut SweepState, scope| {
        state.record(Event::RoundStarted(scope));
        state.record(Event::ListStarted(ListKind::Rescan));
        state.record(page_of(&["a", "b"], None));
        state.record(finished("a", rewritten()));
        match state.due(&name("b")).unwrap().returned {
            Returned::These(pairs) => pairs.len(),
            other => panic!("{other:?}"),
        }
    };

    assert_eq!(left_alone_on_b(&mut state, RoundScope::Rescan), 1);
    assert_eq!(left_alone_on_b(&mut state, RoundScope::Requested), 0);
}

#[test]
fn damage_holds_the_proof_until_someone_asks_even_if_the_object_goes() {
    let mut state = settled();
    list(&mut state, ListKind::First, [("a", damaged())]);

    list(&mut state, ListKind::Rescan, []);
    assert!(state.proof().is_none());
    assert_eq!(state.findings(&[])[0].finding, Finding::HaltedEarlier);

    state.record(Event::RoundStarted(RoundScope::Requested));
    assert!(state.proof().is_some());
}

#[test]
fn damage_outlives_a_change_of_the_resource_and_a_restart() {
    let mut state = settled();
    list(&mut state, ListKind::First, [("a", damaged())]);
    let changed = || SweepState::new(fingerprint(2), Mode::Write, Coverage::AllObjects);

    for next in [
        changed().with_damage_of(&state),
        changed().resumed_from(state.checkpoint().unwrap()),
    ] {
        assert!(next.is_halted() && !next.is_complete());
        assert_eq!(next.findings(&[])[0].objects, ["a"]);
    }
}

#[test]
fn a_checkpoint_goes_on_from_the_first_unfinished_page_and_keeps_what_is_held() {
    let mut state = settled();
    state.record(Event::ListStarted(ListKind::First));
    state.record(page_of(&["a"], Some("second")));
    state.record(finished("a", blocked()));
    state.record(page_of(&["b", "c"], None));
    state.record(finished("b", rewritten()));
    let checkpoint = state.checkpoint().unwrap();

    let mut resumed = settled().resumed_from(checkpoint.clone());

    assert_eq!(
        resumed.start_of(ListKind::First),
        ("second".to_owned(), Some(name("a")))
    );
    list(
        &mut resumed,
        ListKind::First,
        [("b", rewritten()), ("c", rewritten())],
    );
    list(&mut resumed, ListKind::Last, [("a", nothing_due())]);
    assert!(resumed.proof().is_none());
    let other = SweepState::new(fingerprint(2), Mode::Write, Coverage::AllObjects);
    assert_eq!(
        other.resumed_from(checkpoint).start_of(ListKind::First).0,
        ""
    );
}

const OBJECTS: [&str; 4] = ["a", "b", "c", "d"];
const PAGE: usize = 2;

/// What a careless sweep could do next. It is told the truth by the server, and tells the truth
/// about each single step, but takes the steps in any order.
#[derive(Clone, Copy, Debug)]
enum Action {
    Settle,
    StartRound(RoundScope),
    StartList(ListKind),
    FetchPage,
    FailList,
    Handle {
        object: usize,
        handling: Handling,
        is_listed: bool,
    },
    /// Whatever a correct sweep would do now, so that proofs do come about.
    Behave,
    Restart,
    Delete(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Handling {
    Rewrite,
    Damage,
    Block,
    FindNothingDue,
    Skip,
    /// A 404 can be wrong.
    NotFound,
}

/// The truth that a proof is held against.
struct World {
    state: SweepState,
    is_settled: bool,
    has_unanswered_damage: bool,
    existing: BTreeSet<usize>,
    stored_as_old: BTreeSet<usize>,
    /// Where the list under way goes on.
    cursor: Option<usize>,
    on_page: Vec<usize>,
}

impl World {
    fn new() -> Self {
        Self {
            state: unsettled(),
            is_settled: false,
            has_unanswered_damage: false,
            existing: (0..OBJECTS.len()).collect(),
            stored_as_old: (0..OBJECTS.len()).collect(),
            cursor: None,
            on_page: Vec::new(),
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Settle => {
                self.is_settled = true;
                self.state.record(Event::Settled);
            }
            Action::StartRound(scope) => {
                self.has_unanswered_damage &= scope != RoundScope::Requested;
                self.state.record(Event::RoundStarted(scope));
            }
            Action::StartList(kind) => {
                self.cursor = Some(self.state.start_of(kind).0.parse().unwrap_or(0));
                self.state.record(Event::ListStarted(kind));
            }
            Action::FetchPage => self.fetch_page(),
            Action::FailList => self.state.record(Event::ListFailed(Finding::Contended)),
            Action::Handle {
                object,
                handling,
                is_listed,
            } => {
                let outcome = self.handle(object, handling);
                let name = name(OBJECTS[object]);
                let was_halted = self.state.is_halted();
                self.state.record(if is_listed {
                    Event::ListedObjectFinished {
                        name,
                        outcome,
                        entries: Some(Vec::new()),
                    }
                } else {
                    Event::HeldObjectFinished { name, outcome }
                });
                self.has_unanswered_damage |= self.state.is_halted() && !was_halted;
            }
            Action::Behave => self.behave(),
            Action::Restart => {
                self.state = unsettled().resumed_from(self.state.checkpoint().unwrap())
            }
            Action::Delete(object) => drop(self.existing.remove(&object)),
        }
    }

    fn fetch_page(&mut self) {
        let Some(start) = self.cursor else { return };
        self.on_page = self.existing.range(start..start + PAGE).copied().collect();
        self.cursor = Some(start + PAGE).filter(|next| *next < OBJECTS.len());
        let names = Vec::from_iter(self.on_page.iter().map(|object| OBJECTS[*object]));
        self.state.record(page_of(
            &names,
            self.cursor.map(|next| next.to_string()).as_deref(),
        ));
    }

    fn handle(&mut self, object: usize, handling: Handling) -> Outcome {
        if self.is_settled && matches!(handling, Handling::Rewrite | Handling::Damage) {
            self.stored_as_old.remove(&object);
        }
        match handling {
            Handling::Rewrite => rewritten(),
            Handling::Damage => damaged(),
            Handling::Block => blocked(),
            Handling::FindNothingDue => nothing_due(),
            Handling::Skip => Outcome::Skipped,
            Handling::NotFound => Outcome::Deleted,
        }
    }

    fn behave(&mut self) {
        if let Some(object) = self.on_page.pop() {
            let handling = match self.state.due(&name(OBJECTS[object])) {
                Some(due) if due.may_be_stored_as_old => Handling::Rewrite,
                Some(_) => Handling::FindNothingDue,
                None => Handling::Skip,
            };
            self.act(Action::Handle {
                object,
                handling,
                is_listed: true,
            });
        } else if self.cursor.is_some() {
            self.act(Action::FetchPage);
        } else if let NextStep::List(kind) = self.state.first_step(RoundScope::Rescan) {
            self.act(Action::Settle);
            self.act(Action::StartRound(RoundScope::Rescan));
            self.act(Action::StartList(kind));
        }
    }
}

fn action() -> impl Strategy<Value = Action> {
    use Handling::*;
    use proptest::sample::select;
    let handle = (
        0..OBJECTS.len(),
        select(&[Rewrite, Damage, Block, FindNothingDue, Skip, NotFound]),
        any::<bool>(),
    );
    prop_oneof![
        24 => Just(Action::Behave),
        8 => handle.prop_map(|(object, handling, is_listed)| Action::Handle { object, handling, is_listed }),
        1 => Just(Action::Settle),
        1 => select(&[RoundScope::Retry, RoundScope::Rescan, RoundScope::Requested]).prop_map(Action::StartRound),
        2 => select(&[ListKind::First, ListKind::Rescan, ListKind::Last]).prop_map(Action::StartList),
        2 => Just(Action::FetchPage),
        1 => Just(Action::FailList),
        1 => Just(Action::Restart),
        1 => (0..OBJECTS.len()).prop_map(Action::Delete),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, ..seeded() })]

    #[test]
    fn no_order_of_events_gives_a_proof_while_an_object_is_left_behind(
        actions in vec(action(), 0..80)
    ) {
        let mut world = World::new();
        for action in actions {
            world.act(action);
            if world.state.proof().is_some() {
                prop_assert!(world.is_settled && !world.has_unanswered_damage);
                prop_assert!(world.existing.is_disjoint(&world.stored_as_old));
            }
        }
    }

    #[test]
    fn after_any_events_a_correct_sweep_gets_its_proof(actions in vec(action(), 0..80)) {
        let mut world = World::new();
        actions.into_iter().for_each(|action| world.act(action));

        world.act(Action::StartRound(RoundScope::Requested));

        let is_proved = (0..100).any(|_| {
            world.act(Action::Behave);
            world.state.proof().is_some()
        });
        prop_assert!(is_proved);
    }
}
