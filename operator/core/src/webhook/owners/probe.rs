//! The two dry runs that ask the server about ownership, and how their answers are read.

use std::collections::BTreeSet;

use json_patch::{PatchOperation, jsonptr::Pointer};
use restow_fields::{FieldSet, Path, Site, extract, find_printed, patch, unquote};
use serde_json::{Value, json};

use super::ObjectPaths;
use crate::model::{
    Endpoint, Entry,
    entry::{have_same_fields, owned_by},
};

/// Added to the entries of a patch probe. It owns only the name.
const WITNESS_MANAGER: &str = "restow-witness";

/// Sent through the target version.
#[derive(Debug)]
pub enum Probe {
    /// A stranger's unforced apply. Its conflicts come before validation and admission.
    Apply { content: Value, endpoint: Endpoint },
    /// JSON patch operations. Needed for what cannot be changed in place, since removals never
    /// conflict.
    Patch {
        operations: Vec<PatchOperation>,
        endpoint: Endpoint,
    },
}

/// What the server has answered to a probe.
#[derive(Debug)]
pub enum Answer {
    /// To an apply: the message and the field of each conflict.
    Conflicts(Vec<(String, String)>),
    /// To a patch: the entries in the reply.
    Entries(Vec<Entry>),
    /// To a patch of `/status`: either it moved no path, or its conversion failed.
    Unchanged,
    /// Validation or admission refused a patch.
    Invalid,
    /// The conversion failed, for this value or altogether.
    Unconvertible,
}

impl Answer {
    /// From the entries in the reply to a patch. When a conversion fails in a write, the server
    /// erases the entries, or from 1.37 keeps them as they were.
    pub fn to_patch(before: &[Entry], reply: Vec<Entry>, endpoint: Endpoint) -> Self {
        let has_witness = reply.iter().any(|entry| entry.manager == WITNESS_MANAGER);
        match endpoint {
            Endpoint::Main if has_witness => Self::Entries(reply),
            Endpoint::Status if have_same_fields(&reply, before) => Self::Unchanged,
            Endpoint::Status if !reply.is_empty() => Self::Entries(reply),
            Endpoint::Main | Endpoint::Status => Self::Unconvertible,
        }
    }
}

impl ObjectPaths<'_> {
    /// An apply of these changed sites, all on one side of `/status`. It holds nothing else, so
    /// what others write meanwhile causes no conflict.
    pub(super) fn apply_probe(&self, changes: &[(&Site, Value)]) -> Probe {
        let mut changed = self.content.clone();
        for (site, value) in changes {
            if let Some(place) = changed.pointer_mut(site.pointer.as_str()) {
                value.clone_into(place);
            }
        }
        let units = FieldSet::from_iter(changes.iter().map(|(site, _)| site.unit()));
        let mut content = extract(&changed, self.target, &units);
        for key in ["apiVersion", "kind"] {
            content[key] = self.content[key].clone();
        }
        // With the uid, an apply to a deleted object is refused instead of rehearsing its creation.
        for key in ["name", "namespace", "uid"] {
            if let Some(value) = self.content["metadata"].get(key) {
                content["metadata"][key] = value.clone();
            }
        }
        Probe::Apply {
            content,
            endpoint: changes
                .first()
                .map_or(Endpoint::Main, |(site, _)| self.endpoint_for(site)),
        }
    }

    /// The old paths in these conflicts. `None` if one cannot be read.
    pub(super) fn conflicting(&self, conflicts: &[(String, String)]) -> Option<BTreeSet<Path>> {
        let mut paths = BTreeSet::new();
        for (message, field) in conflicts {
            let (manager, rest) = unquote(message.strip_prefix("conflict with ")?)?;
            let (subresource, rest) = match rest.strip_prefix(" with subresource ") {
                Some(rest) => unquote(rest)?,
                None => (String::new(), rest),
            };
            // Only an update is printed with its version.
            let using = rest
                .strip_prefix(" using ")
                .and_then(|rest| rest.split(' ').next());
            let identity: [&str; 4] = [
                &manager,
                if using.is_some() { "Update" } else { "Apply" },
                &subresource,
                using.unwrap_or(""),
            ];
            if let Some(entry) = self
                .entries
                .iter()
                .find(|entry| entry.identity() == identity)
            {
                let [path] = <[Path; 1]>::try_from(find_printed(&entry.fields, field)).ok()?;
                paths.insert(path);
            }
        }
        Some(paths)
    }

    /// A patch that also adds an entry, so that a reply always shows whether the server worked out
    /// the owners. `/status` ignores that entry.
    pub(super) fn patch_probe(&self, operations: Vec<PatchOperation>, endpoint: Endpoint) -> Probe {
        let entry = json!({
            "manager": WITNESS_MANAGER,
            "operation": "Apply",
            "apiVersion": self.content["apiVersion"],
            "fieldsType": "FieldsV1",
            "fieldsV1": {"f:metadata": {"f:name": {}}},
        });
        let witness = patch::add(Pointer::from_static("/metadata/managedFields/-"), entry);
        Probe::Patch {
            operations: operations.into_iter().chain([witness]).collect(),
            endpoint,
        }
    }

    /// The old paths that the entries in a reply no longer have.
    pub(super) fn released(&self, reply: &[Entry]) -> BTreeSet<Path> {
        let in_version = |entry: &&Entry| {
            self.entries
                .iter()
                .any(|old| old.api_version == entry.api_version)
        };
        self.owned
            .difference(&owned_by(reply.iter().filter(in_version)))
            .members()
            .into_iter()
            .collect()
    }
}
