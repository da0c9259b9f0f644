//! What the user asked for one resource, by flags or by a policy.

use std::{collections::BTreeSet, time::Duration};

use restow_crds::ManagedFields;

/// What the user has asked for, by flags or by a policy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub retire: BTreeSet<String>,
    pub managed_fields: ManagedFields,
    pub allow_loss: BTreeSet<String>,
    pub no_trim: bool,
    pub force: bool,
    /// Has the server write even an object that it takes for current.
    pub writes_current: bool,
    /// Nothing treats objects differently, so one dry run in each namespace stands for the others.
    pub spares_dry_runs: bool,
    /// Only the entries of retired versions are stale.
    pub keeps_served_entries: bool,
    /// Retired versions that are about to be closed, so that no client's write holds the trim.
    pub closing: BTreeSet<String>,
    pub settle: Duration,
}

/// The paths whose loss is accepted in one resource. `RESOURCE:PATH` holds for that one alone.
pub fn losses_allowed_in(resource: &str, given: &BTreeSet<String>) -> BTreeSet<String> {
    let scope = format!("{resource}:");
    let own = |path: &String| path.strip_prefix(&scope).unwrap_or(path).to_owned();
    given.iter().map(own).collect()
}

/// Reports, dry runs and real runs share one path, and differ only in this.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// Sends no patch, not even a dry run.
    Observe,
    DryRun,
    Write,
}

/// Kubernetes takes any DNS-1035 label as a version name.
pub fn parse_version_name(text: &str) -> Result<String, String> {
    let is_label = text.len() <= 63
        && text.starts_with(|c: char| c.is_ascii_lowercase())
        && !text.ends_with('-')
        && text
            .chars()
            .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    if is_label {
        Ok(text.to_owned())
    } else {
        Err("not a version name such as v1beta1".to_owned())
    }
}

/// Also takes an `apiVersion`, such as `example.com/v1`, which holds for that group alone.
pub fn parse_version(text: &str) -> Result<String, String> {
    let is_of_group = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    let name = match text.split_once('/') {
        Some((group, name)) if group.contains('.') && group.chars().all(is_of_group) => name,
        _ => text,
    };
    parse_version_name(name).map(|_| text.to_owned())
}

/// The limit keeps every deadline within what a clock can hold.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if duration <= Duration::from_hours(365 * 24) {
        Ok(duration)
    } else {
        Err("longer than a year".to_owned())
    }
}
