//! The flags of the command that edits manifests.

use std::path::PathBuf;

use clap::Args;

use super::{ConnectionArgs, Format, ReleaseArgs};

/// The flags of `restow convert`.
#[derive(Args)]
#[command(mut_arg("files", |files| files.required(true)))]
pub struct ConvertArgs {
    /// The files and folders to convert, or - to filter standard input
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub release: ReleaseArgs,
    /// Print a diff, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Change nothing, and exit 1 if any file is due
    #[arg(long)]
    pub check: bool,
    /// Give the manifests of one API group another
    #[arg(long, value_name = "OLD=NEW", value_parser = parse_groups)]
    pub rename_group: Vec<(String, String)>,
    /// How to print the report
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t)]
    pub output: Format,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

fn parse_groups(text: &str) -> Result<(String, String), String> {
    let is_group = |name: &str| name.contains('.') && !name.contains(['/', '=']);
    match text.split_once('=') {
        Some((old, new)) if is_group(old) && is_group(new) => Ok((old.to_owned(), new.to_owned())),
        _ => Err("not two API groups such as old.example.com=new.example.com".to_owned()),
    }
}
