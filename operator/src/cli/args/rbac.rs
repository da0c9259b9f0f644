//! The flags of the command that prints a role.

use clap::{ArgGroup, Args};

use super::{ConnectionArgs, ResourceArgs};

#[derive(Args)]
#[command(group(
    ArgGroup::new("subject")
        .args(["groups", "resources", "encryption_config"])
        .required(true)
        .multiple(true)
))]
#[command(group(
    ArgGroup::new("of_any_sort")
        .args(["resources", "encryption_config"])
        .multiple(true)
        .conflicts_with_all(["groups", "read_only", "references", "repair", "upgrade"])
))]
/// The flags of `restow rbac`.
pub struct RbacArgs {
    /// API groups, such as helm.toolkit.fluxcd.io
    #[arg(value_name = "GROUP", value_parser = parse_group)]
    pub groups: Vec<String>,
    /// Allow reports, and no migration
    #[arg(long)]
    pub read_only: bool,
    /// Also let `check` search for references. This lets it list every kind, Secrets included
    #[arg(long)]
    pub references: bool,
    /// Also allow `repair`. This lets it read and patch every kind, Secrets included
    #[arg(long, conflicts_with = "read_only")]
    pub repair: bool,
    /// Also allow `upgrade`. This lets it create and change CRDs, which the operator never does
    #[arg(long, conflicts_with = "read_only")]
    pub upgrade: bool,
    #[command(flatten)]
    pub resources: ResourceArgs,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

fn parse_group(text: &str) -> Result<String, String> {
    let group = text.trim().to_lowercase();
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let is_group = group.contains('.') && group.split('.').all(is_label);
    if is_group {
        Ok(group)
    } else {
        Err("not an API group such as example.com. RBAC has no globs".to_owned())
    }
}
