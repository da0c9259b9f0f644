//! `restow check`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::future::join_all;
use tokio::time::{Instant, sleep_until};

use super::{
    CouldNotRun, Exit,
    args::{CONCURRENCY, CheckArgs},
    output::say,
    resolve::{connect, installed, resolve},
    stop_on_signal,
    verdicts::Verdicts,
};
use crate::{
    check::{Check, CheckQuestion, References, Verdict},
    cluster::{Cluster, backoff},
    migration::StartLimiter,
    release::Release,
};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(15);

pub async fn check(arguments: CheckArgs) -> Result<Exit, CouldNotRun> {
    let release = arguments.release.read()?;
    let cluster = connect(&arguments.connection, Box::new(|_, _, _| ()))
        .await?
        .until(stop_on_signal(|_| ())?);
    let remove = BTreeSet::from_iter(arguments.remove.iter().cloned());
    let question = match &release {
        Some(release) => CheckQuestion::Release(release),
        None if remove.is_empty() => CheckQuestion::Overview,
        None => CheckQuestion::Remove(&remove),
    };
    let names = names(&cluster, &arguments, release.as_ref()).await?;
    let verdicts = cluster
        .unless_stopped(poll(&cluster, &arguments, question, names))
        .await?;
    verdicts.print(question, arguments.output)?;
    Ok(match verdicts.verdict() {
        Verdict::Safe => Exit::Done,
        Verdict::NotSafe => Exit::Blocked,
        Verdict::Unknown => Exit::CouldNotRun,
    })
}

/// Every CRD of a release is checked. A selection adds those that should be in it.
async fn names(
    cluster: &Cluster,
    arguments: &CheckArgs,
    release: Option<&Release>,
) -> Result<BTreeSet<String>, CouldNotRun> {
    let mut names = match (arguments.select.selection(), release) {
        // This finds out at once whether the server can be reached.
        (None, Some(release)) => installed(cluster, release).await?,
        (selection, _) => {
            resolve(
                cluster,
                &selection.unwrap_or_default(),
                arguments.ignore_missing,
                release,
            )
            .await?
        }
    };
    names.extend(
        release
            .into_iter()
            .flat_map(|release| release.crds.keys().cloned()),
    );
    Ok(names)
}

/// Asks about the CRDs that are not safe yet, until all are or the time is up. The last look is at
/// all of them.
async fn poll(
    cluster: &Cluster,
    arguments: &CheckArgs,
    question: CheckQuestion<'_>,
    all: BTreeSet<String>,
) -> Verdicts {
    let deadline = Instant::now() + arguments.wait.unwrap_or_default();
    let mut pauses = backoff::doubling(FIRST_PAUSE, MAX_PAUSE);
    let mut verdicts = Verdicts {
        crds: BTreeMap::new(),
        not_checked: Vec::new(),
        connection_flags: arguments.connection.flags(),
    };
    let limiter = StartLimiter::new();
    let (mut unsafe_ones, mut announced) = (BTreeSet::new(), false);
    loop {
        let is_last = Instant::now() >= deadline;
        let names = if is_last || unsafe_ones.is_empty() {
            &all
        } else {
            &unsafe_ones
        };
        let references = if arguments.deep {
            Some(References::find(cluster).await)
        } else {
            None
        };
        let check = Check {
            cluster,
            question,
            allow_loss: arguments.allow_loss.iter().cloned().collect(),
            concurrency: CONCURRENCY,
            may_dry_run: is_last,
            references: references.as_ref(),
        };
        let answers = join_all(
            names
                .iter()
                .map(|name| limiter.run(async || check.answer(name).await)),
        )
        .await;
        verdicts.crds.extend(
            answers
                .into_iter()
                .map(|answer| (answer.name.clone(), answer)),
        );
        verdicts.not_checked = references
            .map(|references| references.not_checked)
            .unwrap_or_default();
        let is_safe = verdicts.verdict() == Verdict::Safe;
        if is_last || (is_safe && *names == all) {
            return verdicts;
        }
        unsafe_ones = all
            .iter()
            .filter(|name| verdicts.crds[*name].verdict() != Verdict::Safe)
            .cloned()
            .collect();
        if is_safe {
            continue;
        }
        if !std::mem::replace(&mut announced, true) {
            say("waiting until the answer is safe");
        }
        let pause = pauses.next().unwrap_or(MAX_PAUSE);
        sleep_until(deadline.min(Instant::now() + pause)).await;
    }
}
