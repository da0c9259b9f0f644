//! Faults in the middle of a sweep: each alone, and then mixed at random. `Trial::finish` makes the
//! checks.

mod churn;
mod trial;

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use self::trial::{Cast, Fault, Fault::*, Trial};
use crate::prelude::*;

const OPERATOR: Cast = Cast {
    operator: true,
    upgrade: false,
    webhook: false,
    seed: 0,
};

/// Gives the user whose requests the audit log has.
fn survives(plane: &Arc<ControlPlane>, cast: Cast, fault: Fault) -> Restow {
    let mut trial = Trial::begin(plane, cast);
    trial.strike(3, fault);
    trial.finish()
}

fn command_survives(fault: Fault) -> Restow {
    survives(&ControlPlane::shared(), Cast::default(), fault)
}

fn plane_without_a_watch_cache() -> Arc<ControlPlane> {
    ControlPlane::start(Setup {
        flags: &["--watch-cache=false"],
        ..Setup::default()
    })
    .unwrap()
}

#[test]
fn restow_is_killed() {
    command_survives(KillRestow);
    survives(&operator_plane(), OPERATOR, KillRestow);
}

#[test]
fn the_api_server_is_killed() {
    survives(&operator_plane(), Cast::default(), RestartApiServer);
}

#[test]
fn etcd_is_killed() {
    survives(&operator_plane(), OPERATOR, RestartEtcd);
}

#[test]
fn a_continue_token_expires() {
    let restow = survives(
        &plane_without_a_watch_cache(),
        Cast::default(),
        ExpireTokens,
    );

    assert_eq!(restow.count(|request| request.code == 410), 1);
    assert_eq!(
        restow.count(Request::is_rewrite),
        130,
        "the list went on where it was"
    );
}

#[test]
fn a_connection_hangs() {
    command_survives(Hang);
}

#[test]
fn a_write_lands_and_its_reply_is_lost() {
    let restow = command_survives(LoseReplies);

    assert!(
        restow.count(|request| request.code == 409) > 0,
        "no lost write was sent again"
    );
}

#[test]
fn credentials_rotate() {
    assert_eq!(
        command_survives(RotateCredentials).count(Request::is_trim),
        1
    );
}

#[test]
fn credentials_for_another_address_are_not_taken() {
    let widgets = due_widgets(3);
    let turnstile = Turnstile::to(&widgets.plane.api, 1);
    let mut restow = restow(&widgets).via(&turnstile.proxy);
    let running = restow.spawn(&migration(&widgets, "--concurrency 1"));
    until(|| turnstile.is_holding());

    turnstile.proxy.revoke(&restow.user.token);
    restow.user = widgets.plane.migrator();
    restow.connect_to(&widgets.plane.api.url);
    turnstile.open();

    assert_mentions(running.wait().exits(2).stderr, &["no rights"]);
    assert_eq!(restow.requests().len(), 0);
}

#[test]
fn the_storage_version_flips_and_flips_back() {
    survives(&operator_plane(), OPERATOR, FlipStorage);
}

#[test]
fn the_crd_is_deleted_and_made_again() {
    survives(&operator_plane(), OPERATOR, RecreateCrd);
}

#[test]
fn objects_are_created_changed_and_deleted_all_the_while() {
    survives(
        &ControlPlane::shared(),
        Cast {
            webhook: true,
            ..Cast::default()
        },
        Churn,
    );
}

#[test]
fn a_second_api_server_adopts_the_change_late() {
    let plane = operator_plane();
    let late = LateServer::beside(&plane);
    let mut trial = Trial::begin(&plane, OPERATOR);
    trial.late = Some(&late);

    trial.strike(3, LateSwitch);

    trial.finish();
}

#[test]
fn two_restows_run_at_once() {
    let mut trial = Trial::begin(&ControlPlane::shared(), Cast::default());
    trial.strike(3, SecondRestow);

    // Neither may finish before the other has begun.
    until(|| {
        trial
            .restow
            .count(|request| request.uri.contains("limit=10&"))
            == 2
    });

    trial.finish();
}

fn soak(plane: &Arc<ControlPlane>, late: &LateServer, seed: u64, upgrade: bool) {
    let mut random = StdRng::seed_from_u64(seed);
    let common = [
        KillRestow,
        RestartApiServer,
        RestartEtcd,
        ExpireTokens,
        LoseReplies,
        RotateCredentials,
    ];
    let common = [
        &common[..],
        &[FlipStorage, RecreateCrd, Churn, LateSwitch, SecondRestow],
    ]
    .concat();
    // A hang takes a request's whole deadline, so it is rare.
    let mut pick = || {
        if random.random_ratio(1, 50) {
            Hang
        } else {
            *common.choose(&mut random).unwrap()
        }
    };
    let faults = [pick(), pick(), pick()];
    let cast = Cast {
        operator: random.random::<bool>() && !upgrade,
        upgrade,
        webhook: random.random_ratio(1, 3),
        seed,
    };
    println!("{cast:?} {faults:?}");
    let mut trial = Trial::begin(plane, cast);
    trial.late = Some(late);
    for fault in faults {
        trial.strike(random.random_range(1..15), fault);
    }
    trial.finish();
}

/// Tokens expire only without a watch cache, so each run of ten seeds has a control plane of one
/// sort or the other.
fn soak_seeds(upgrade: bool) {
    for run in Vec::from_iter(seeds(0..2)).chunk_by(|a, b| a / 10 == b / 10) {
        let has_cache = (run[0] / 10).is_multiple_of(2);
        let plane = if has_cache {
            ControlPlane::start(Setup::default()).unwrap()
        } else {
            plane_without_a_watch_cache()
        };
        plane.install_own_crds();
        let late = LateServer::beside(&plane);
        run.iter()
            .for_each(|seed| soak(&plane, &late, *seed, upgrade));
    }
}

#[test]
fn a_soak_of_migrations_mixes_them_at_random() {
    soak_seeds(false);
}

#[test]
fn a_soak_of_upgrades_mixes_them_at_random() {
    soak_seeds(true);
}
