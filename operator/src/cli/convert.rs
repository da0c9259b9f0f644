//! `restow convert`.

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    path::Path,
};

use restow_core::files::{Kinds, Refusal};
use restow_engine::jobs::convert::{LazyCluster, TextFile, converted, files};
use restow_fields::printable;
use serde::Serialize;
use similar::TextDiff;

use super::{
    CouldNotRun, Exit,
    args::{ConvertArgs, Format},
    output::{counted, say, write_json, write_out},
    progress::heartbeat,
    resolve::connect,
};

const STDIN: &str = "-";

#[derive(Default, Serialize)]
struct ConvertReport {
    /// With `--check` or `--dry-run`, those that are due.
    converted: Vec<String>,
    unchanged: usize,
    refused: Vec<RefusedFile>,
}

#[derive(Serialize)]
struct RefusedFile {
    file: String,
    /// 0 if the file could not be read or written.
    line: usize,
    reason: String,
}

pub async fn convert(arguments: ConvertArgs) -> Result<Exit, CouldNotRun> {
    let is_stdin = |path: &_| *path == Path::new(STDIN);
    let is_filter = arguments.paths.iter().any(is_stdin);
    if is_filter && (arguments.paths.len() > 1 || arguments.release.files.iter().any(is_stdin)) {
        return Err("- filters standard input, so no other path and no release can be -".into());
    }
    if let Some(path) = arguments
        .paths
        .iter()
        .find(|path| !is_filter && !path.exists())
    {
        return Err(format!("{}: no such file or folder", path.display()).into());
    }
    let release = arguments.release.read()?.unwrap_or_default();
    let kinds = Kinds::of(&release, arguments.rename_group.iter().cloned().collect())?;
    let connect = async {
        connect(&arguments.connection, heartbeat())
            .await
            .map_err(|error| error.to_string())
    };
    let run = Run {
        arguments: &arguments,
        kinds,
        cluster: LazyCluster::new(Box::pin(connect)),
        is_filter,
    };

    let mut report = ConvertReport::default();
    if is_filter {
        report.add(
            Path::new("standard input"),
            run.convert(Path::new(STDIN)).await,
        );
    }
    for found in files(&arguments.paths).take_while(|_| !is_filter) {
        match found {
            Ok(path) => report.add(&path, run.convert(&path).await),
            Err(error) => {
                let path = error.path().map(Path::to_owned).unwrap_or_default();
                report.add(&path, Err(of_file(error.into())));
            }
        }
    }
    if let Some(cause) = run.cluster.failure.take() {
        say(&format!(
            "no cluster was asked, so only the release's webhooks are known: {cause}"
        ));
    }
    run.print(&report)?;
    let is_due = arguments.check && !report.converted.is_empty();
    Ok(if is_due || !report.refused.is_empty() {
        Exit::Blocked
    } else {
        Exit::Done
    })
}

struct Run<'a> {
    arguments: &'a ConvertArgs,
    kinds: Kinds<'a>,
    cluster: LazyCluster<'a>,
    is_filter: bool,
}

impl Run<'_> {
    /// Gives whether anything was due.
    async fn convert(&self, path: &Path) -> Result<bool, Refusal> {
        let file = match self.is_filter {
            true => TextFile::read(io::stdin()),
            false => File::open(path).and_then(TextFile::read),
        };
        let file = file.map_err(of_file)?;
        let result = converted(&self.kinds, &self.cluster, (path, &file)).await;
        let new = result.as_ref().ok().filter(|new| **new != file.text);
        let written = match new {
            Some(new) if self.arguments.dry_run && self.arguments.output == Format::Text => {
                print_diff(path, &file.text, new)
            }
            _ if self.arguments.dry_run || self.arguments.check => Ok(()),
            _ if self.is_filter => {
                io::stdout().write_all(&new.map_or(file.bytes.clone(), |new| file.encoded(new)))
            }
            Some(new) => file.replace(path, new),
            None => Ok(()),
        };
        written.map_err(of_file)?;
        result.map(|new| new != file.text)
    }

    /// Where standard output has a diff or a manifest, the report goes to standard error.
    fn print(&self, report: &ConvertReport) -> io::Result<()> {
        let ConvertArgs {
            dry_run,
            check,
            output,
            ..
        } = *self.arguments;
        let has_manifests = self.is_filter && !dry_run && !check;
        if output == Format::Json && !has_manifests {
            return write_json(&serde_json::json!(report));
        }
        let state = if dry_run || check { "Due" } else { "Converted" };
        let mut lines = Vec::from_iter(
            report
                .converted
                .iter()
                .map(|file| format!("{state}: {file}")),
        );
        for RefusedFile { file, line, reason } in &report.refused {
            let line = if *line == 0 {
                String::new()
            } else {
                format!(":{line}")
            };
            lines.push(format!(
                "Not converted: {file}{line}: {}.",
                reason.trim_end_matches('.')
            ));
        }
        lines.push(format!(
            "{state}: {}. Not converted: {}. Nothing due: {}.",
            counted(report.converted.len(), "file"),
            report.refused.len(),
            report.unchanged
        ));
        match dry_run || has_manifests {
            true => lines.iter().for_each(|line| say(line)),
            false => {
                write_out(&Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n"))?
            }
        }
        Ok(())
    }
}

impl ConvertReport {
    fn add(&mut self, path: &Path, outcome: Result<bool, Refusal>) {
        let file = path.display().to_string();
        match outcome {
            Ok(true) => self.converted.push(file),
            Ok(false) => self.unchanged += 1,
            Err(Refusal { line, reason }) => self.refused.push(RefusedFile { file, line, reason }),
        }
    }
}

fn of_file(error: io::Error) -> Refusal {
    Refusal {
        line: 0,
        reason: error.to_string(),
    }
}

/// In a pipe it keeps every byte, so that `patch` takes it.
fn print_diff(path: &Path, old: &str, new: &str) -> io::Result<()> {
    let name = printable(&path.display().to_string());
    let diff = TextDiff::from_lines(old, new)
        .unified_diff()
        .header(&name, &name)
        .to_string();
    match io::stdout().is_terminal() {
        true => write_out(&Vec::from_iter(diff.lines().map(printable)).join("\n")),
        false => write_out(diff.strip_suffix('\n').unwrap_or(&diff)),
    }
}
