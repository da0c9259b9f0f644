//! The one editor of CRDs, and the one writer of objects. That trusts no 200.
//!
//! A write is a rewrite, which changes only entries, or an edit of values. Either has a dry run
//! where there is risk, and a backup if one is asked for. Its reply is read, or else the object.
//! Entries that came back wrong are put back, and after any damage nothing more is written.

pub mod backup;
pub mod crd_editor;
mod dry_run;
mod edit;
mod lost_reply;
mod mutators;
mod retry;
mod rewrite;
mod second_patch;

use std::{cell::RefCell, collections::BTreeSet, path::Path};

use restow_core::{
    findings::{Finding, PathList, ValueFinding},
    model::{Mode, ObjectMetadata, ObjectName, VersionPlan, View, WholeObject},
    rewrite::{Mutation, has_unexplained_change},
};
use tokio::sync::{Mutex, OnceCell};

use self::{dry_run::DryRunResults, mutators::Mutators};
use crate::cluster::{Cluster, Detail, Failure, Objects};

pub use self::retry::WriteError;

/// Is told of damaged entries as soon as they are seen, since restow can be killed before they are
/// back.
pub type OnDamage<'a> = Box<dyn Fn(ObjectName, Finding) + 'a>;

/// Writes the objects of one resource.
pub struct Writer<'a> {
    /// The writer stops it after damage.
    cluster: Cluster,
    pub plan: VersionPlan,
    mode: Mode,
    backup: Option<&'a Path>,
    allowed_loss_noted: OnceCell<()>,
    on_damage: OnDamage<'a>,
    pub mutators: Mutators,
    is_first_object: Mutex<bool>,
    dry_runs: RefCell<DryRunResults>,
    /// Those in which a dry run has passed, if the plan spares dry runs.
    tried_namespaces: RefCell<BTreeSet<String>>,
    /// The version and the reply of each rewrite in which a change of values may not have shown.
    uncompared: RefCell<Vec<(String, ObjectMetadata)>>,
}

impl<'a> Writer<'a> {
    pub fn new(
        cluster: &Cluster,
        plan: VersionPlan,
        mode: Mode,
        backup: Option<&'a Path>,
        on_damage: OnDamage<'a>,
    ) -> Self {
        Self {
            cluster: cluster.clone(),
            mutators: Mutators::new(cluster, plan.resource.clone()),
            plan,
            mode,
            backup,
            allowed_loss_noted: OnceCell::new(),
            on_damage,
            is_first_object: Mutex::new(true),
            dry_runs: RefCell::default(),
            tried_namespaces: RefCell::default(),
            uncompared: RefCell::default(),
        }
    }

    pub async fn read(&self, through: &str, name: &ObjectName) -> Result<WholeObject, Failure> {
        let json = self.objects().get(through, name, Detail::Content).await?;
        Ok(WholeObject::parse(&json)?)
    }

    fn objects(&self) -> Objects<'_> {
        Objects {
            cluster: self.cluster.clone(),
            resource: &self.plan.resource,
        }
    }

    /// For what must follow a write that has landed, even once the run is stopped.
    fn unstoppable(&self) -> Objects<'_> {
        Objects {
            cluster: self.cluster.unstoppable(),
            resource: &self.plan.resource,
        }
    }

    async fn save(
        &self,
        object: &ObjectMetadata,
        version: &str,
        view: &View,
    ) -> Result<(), Finding> {
        let Some(root) = self.backup else {
            return Ok(());
        };
        let resource = &self.plan.resource.name();
        let note = || backup::note_allowed_loss(root, resource, &self.plan.options.allow_loss);
        self.allowed_loss_noted.get_or_try_init(note).await?;
        backup::save(root, resource, object, version, view).await
    }

    /// Stops the run. `before` is `None` for an object that the write has created.
    fn values_lost(
        &self,
        paths: PathList,
        through: &str,
        before: Option<&ObjectMetadata>,
    ) -> Finding {
        self.cluster.stop().cancel();
        let earlier = before.map(|before| self.objects().path_of_revision(through, before));
        ValueFinding::ValuesLost { paths, earlier }.into()
    }

    /// What a patch of entries alone, which has landed, did to the object's values.
    async fn check_values(
        &self,
        through: &str,
        (before, after): (&ObjectMetadata, &ObjectMetadata),
        views: Option<(&View, &View)>,
    ) -> Vec<Finding> {
        let mutation = match views {
            Some((old, new)) => Mutation::between(&self.plan, through, old, new),
            None => self.mutation_without_views(through, before, after).await,
        };
        let Mutation { lost, mut notices } = mutation;
        let Some(paths) = lost else { return notices };
        // On its way to storage and back, a webhook can move values that it keeps.
        notices.push(if self.plan.resource.converts_by_webhook_from(through) {
            ValueFinding::ChangedByAdmission { paths }.into()
        } else {
            self.values_lost(paths, through, Some(&after.before_its_write()))
        });
        notices
    }

    async fn mutation_without_views(
        &self,
        through: &str,
        before: &ObjectMetadata,
        after: &ObjectMetadata,
    ) -> Mutation {
        if has_unexplained_change(&self.plan, before, after) {
            self.mutators.note_change();
            if let Ok(mutation) = self.mutation_by(through, after).await {
                return mutation;
            }
        }
        Mutation::in_metadata(&self.plan, before, after)
    }

    /// What a recent write did, from etcd's history.
    async fn mutation_by(
        &self,
        through: &str,
        reply: &ObjectMetadata,
    ) -> Result<Mutation, Failure> {
        let (objects, earlier) = (self.unstoppable(), reply.before_its_write());
        let old = objects.get_revision(through, &earlier).await?;
        let new = objects.get_revision(through, reply).await?;
        Ok(Mutation::between(&self.plan, through, &old, &new))
    }
}
