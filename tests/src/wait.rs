//! Waiting on conditions.

use std::{
    fmt::Debug,
    thread::sleep,
    time::{Duration, Instant},
};

/// Generous, since it only passes when a test fails.
const DEADLINE: Duration = Duration::from_secs(60);

/// Reads a state until it is as wanted. On giving up it prints the last one.
#[track_caller]
pub fn eventually<T: Debug>(mut read: impl FnMut() -> T, is_wanted: impl Fn(&T) -> bool) -> T {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(10));
    loop {
        let state = read();
        if is_wanted(&state) {
            return state;
        }
        assert!(
            started.elapsed() < DEADLINE,
            "gave up waiting. The last state: {state:?}"
        );
        sleep(pause);
        pause = Duration::from_millis(200).min(pause * 2);
    }
}

#[track_caller]
pub fn until(holds: impl FnMut() -> bool) {
    eventually(holds, |held| *held);
}
