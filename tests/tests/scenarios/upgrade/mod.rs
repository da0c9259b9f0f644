//! `restow upgrade`, and what its scenarios share.

mod by_name;
mod closing;
mod confirming;
mod helm_afterwards;
mod installers;
mod interrupted;
mod left_behind;
mod load;
mod meanwhile;
pub mod moves;
mod moves_interrupted;
mod moves_soak;
mod moves_with_tools;
mod next_writes;
mod refusals;
mod remedies;
mod round_trips;
mod soak;
pub mod staging;
mod through_webhook;
mod validation;

pub use self::through_webhook::{renamed_project, renaming};
use crate::prelude::*;

/// A project whose CRD the manager `helm` has applied.
pub struct Project {
    /// With every version that any of its releases has.
    all: Value,
    pub widgets: Arc<Kind>,
    pub restow: Restow,
}

/// With these versions alone, of which the last is stored.
pub fn release_of(all: &Value, kept: &[&str]) -> Value {
    let mut crd = all.clone();
    let versions = crd["spec"]["versions"].as_array_mut().unwrap();
    versions.retain(|version| kept.iter().any(|name| version["name"] == *name));
    for version in versions {
        version["storage"] = json!(version["name"] == kept[kept.len() - 1]);
    }
    crd
}

pub fn upgrading(flags: &str) -> String {
    let search = if flags.contains("--repair") {
        ""
    } else {
        "--shallow"
    };
    let defaults = [
        "-f next.json",
        "--settle 0s",
        "--qps 0",
        "--patience 3s",
        "-o json",
    ];
    format!("upgrade {search} {}", with_defaults(flags, &defaults))
}

impl Project {
    pub fn at(definition: Definition, versions: &[&str]) -> Self {
        let plane = ControlPlane::shared();
        Self::of(&plane, definition.manifest(&plane), versions)
    }

    pub fn of(plane: &Arc<ControlPlane>, all: Value, versions: &[&str]) -> Self {
        let widgets = Arc::new(Kind::applied_by("helm", plane, &release_of(&all, versions)));
        Self {
            restow: restow(&widgets),
            widgets,
            all,
        }
    }

    pub fn release(&self, versions: &[&str]) -> Value {
        release_of(&self.all, versions)
    }

    #[track_caller]
    pub fn upgrade_to(&self, versions: &[&str], flags: &str) -> Outcome {
        self.upgrade(&self.release(versions), flags)
    }

    /// The harness's one API server takes a moment to switch, too.
    #[track_caller]
    pub fn upgrade(&self, release: &Value, flags: &str) -> Outcome {
        self.restow.write("next.json", release);
        self.restow
            .run(&upgrading(&with_defaults(flags, &["--settle 1s"])))
    }

    /// Runs the upgrade as text, and then the command that its report ends with. Gives that report.
    #[track_caller]
    pub fn follow_next_command(&self, release: &Value, flags: &str) -> String {
        let report = self
            .upgrade(release, &format!("{flags} -o text"))
            .exits(1)
            .stdout;
        self.restow.script(report.lines().last().unwrap()).ok();
        report
    }

    /// With no force.
    pub fn helm_applies(&self, release: &Value) -> Reply {
        let path = self.widgets.crd_path() + "?fieldManager=helm";
        self.widgets.plane.api.apply(&path, release)
    }

    /// The CRD, less what the server keeps of it.
    pub fn definition(&self) -> Value {
        let crd = self.widgets.crd();
        let metadata = &crd["metadata"];
        json!([
            crd["spec"],
            metadata["labels"],
            metadata["annotations"],
            self.crd_owners()
        ])
    }

    /// Who owns what of the CRD, outside its status.
    pub fn crd_owners(&self) -> Vec<Value> {
        let entries = self.widgets.crd()["metadata"]["managedFields"].take();
        let entries = entries.as_array().unwrap().iter();
        let of_spec = entries.filter(|entry| entry["subresource"] != "status");
        let owner =
            |entry: &Value| json!([entry["manager"], entry["operation"], entry["fieldsV1"]]);
        let mut owners = Vec::from_iter(of_spec.map(owner));
        owners.sort_by_key(Value::to_string);
        owners
    }

    /// The cluster has this release and no trace of restow, and helm can apply it and the next.
    #[track_caller]
    pub fn assert_at(&self, versions: &[&str]) {
        let (mut release, crd) = (self.release(versions), self.widgets.crd());
        let (path, storage) = (self.widgets.crd_path(), versions[versions.len() - 1]);
        let as_applied = self
            .widgets
            .plane
            .api
            .apply(&format!("{path}?fieldManager=helm&dryRun=All"), &release)
            .ok();
        assert_eq!(crd["spec"], as_applied["spec"]);
        assert!(
            !json!(self.definition()).to_string().contains("restow"),
            "{crd}"
        );
        self.widgets.assert_migrated_to(storage);
        // Straight to the next one: applying this one first would make helm an owner again.
        release["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = json!("next");
        self.widgets
            .plane
            .api
            .apply(&format!("{path}?fieldManager=helm&dryRun=All"), &release)
            .ok();
    }
}

pub fn steps(report: &Value) -> Vec<&str> {
    let steps = report["steps"].as_array().unwrap().iter();
    steps.filter_map(|step| step["step"].as_str()).collect()
}

/// A change of a CRD's spec or metadata.
pub fn is_crd_edit(request: &Request) -> bool {
    request.is_trim() && !request.uri.contains("/status")
}
