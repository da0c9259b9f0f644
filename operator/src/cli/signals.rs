//! Stops a run at a signal.

use std::fs;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Exit;

/// The first signal drains, and the second stops at once. Neither is seen during a blocking read,
/// so input comes first.
///
/// A hangup never counts as the second, since both the shell and the kernel send one when a
/// terminal goes.
pub fn stop_on_signal(tell: fn(&str)) -> std::io::Result<CancellationToken> {
    let hangup_stops = !ignores_hangups();
    let mut hangup = signal(SignalKind::hangup())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = CancellationToken::new();
    let on_signal = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = hangup.recv(), if hangup_stops => {}
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        tell("stopping, once the requests under way have finished");
        on_signal.cancel();
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        tell(
            "stopped at once. A write that was under way is not checked, and entries that were \
             being put back may be missing",
        );
        std::process::exit(Exit::Blocked as i32);
    });
    Ok(stop)
}

/// As under `nohup`. Only Linux tells without unsafe code.
fn ignores_hangups() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 == 1)
}
