//! `restow check`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::future::join_all;
use restow_core::{
    findings::{FindingGroup, Invocation},
    release::input::Release,
};
use restow_engine::{
    cluster::{Cluster, backoff},
    jobs::check::{
        Answer, Check, CheckQuestion, ReferenceSearch, Verdict, check_sources, left_behind,
        take_accepted, unserved_in_cluster,
    },
    migration::StartLimiter,
};
use tokio::time::{Instant, sleep_until};

use super::{
    CouldNotRun, Exit, Typed,
    args::{CONCURRENCY, CheckArgs, loss_flags},
    check_report::Verdicts,
    invocation,
    output::say,
    progress::heartbeat,
    resolve::{connect, installed, resolve},
    stop_on_signal,
};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(15);

pub async fn check(typed: &Typed, arguments: CheckArgs) -> Result<Exit, CouldNotRun> {
    let release = arguments.release.read()?;
    let cluster = connect(&arguments.connection, heartbeat())
        .await?
        .until(stop_on_signal(|_| ())?);
    let remove = BTreeSet::from_iter(arguments.remove.iter().cloned());
    let question = match &release {
        Some(release) => CheckQuestion::Release(release),
        None if remove.is_empty() => CheckQuestion::Overview,
        None => CheckQuestion::Remove(&remove),
    };
    let names = names(&cluster, &arguments, release.as_ref()).await?;
    if let Some(release) = &release {
        check_sources(&cluster, release).await?;
    }
    let invocation = Invocation {
        check_flags: arguments.flags(),
        is_about_release: release.is_some(),
        ..invocation(
            typed,
            &arguments.connection,
            loss_flags(&arguments.allow_loss),
        )
    };
    let verdicts = cluster
        .unless_stopped(poll(&cluster, &arguments, question, names, &invocation))
        .await?;
    verdicts.print(question, &arguments)?;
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
async fn poll<'i>(
    cluster: &Cluster,
    arguments: &CheckArgs,
    question: CheckQuestion<'_>,
    all: BTreeSet<String>,
    invocation: &'i Invocation,
) -> Verdicts<'i> {
    let deadline = Instant::now() + arguments.wait.unwrap_or_default();
    let mut pauses = backoff::doubling(FIRST_PAUSE, MAX_PAUSE);
    let mut verdicts = Verdicts {
        crds: BTreeMap::new(),
        not_checked: Vec::new(),
        notices: Vec::new(),
        is_observed: arguments.observe.is_some(),
        invocation,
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
        let references = ReferenceSearch::start(
            cluster,
            question,
            names,
            arguments.depth(),
            arguments.observe,
        )
        .await;
        let check = Check {
            cluster,
            question,
            allow_loss: arguments.allow_loss.iter().cloned().collect(),
            concurrency: CONCURRENCY,
            may_dry_run: is_last,
            drops_webhooks: false,
            references: &references,
            accepted: &arguments.accept,
            scratch: None,
        };
        let mut answers = join_all(
            names
                .iter()
                .map(|name| limiter.run(async || check.answer(name, None).await)),
        )
        .await;
        (verdicts.not_checked, verdicts.notices) = references.gaps();
        if let CheckQuestion::Release(release) = question {
            match unserved_in_cluster(cluster, release).await {
                Ok(found) => add_problems(&mut answers, found),
                Err(failure) => verdicts.not_checked.push(failure.finding().into()),
            }
            match left_behind(cluster, release).await {
                Ok(mut found) => {
                    let problems = found.extract_if(.., |(_, group)| group.blocks());
                    add_problems(&mut answers, problems.collect());
                    verdicts
                        .notices
                        .extend(found.into_iter().map(|(_, notice)| notice));
                }
                Err(failure) => verdicts.not_checked.push(failure.finding().into()),
            }
        }
        verdicts.notices.extend(take_accepted(
            &mut verdicts.not_checked,
            &arguments.accept,
            "",
        ));
        verdicts.crds.retain(|name, _| all.contains(name));
        for mut answer in answers {
            answer.accept(&arguments.accept);
            verdicts.crds.insert(answer.name.clone(), answer);
        }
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

/// A CRD that has no answer yet gets one for these problems alone.
fn add_problems(answers: &mut Vec<Answer>, problems: Vec<(String, FindingGroup)>) {
    for (name, problem) in problems {
        match answers.iter_mut().find(|answer| answer.name == name) {
            Some(answer) => answer.problems.push(problem),
            None => answers.push(Answer {
                name,
                problems: vec![problem],
                ..Answer::default()
            }),
        }
    }
}
