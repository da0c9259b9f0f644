//! Requests about what the server serves, and about kinds other than the one that is swept.

use k8s_openapi::{
    api::core::v1::Namespace,
    apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResource, APIResourceList},
};
use kube::{api::GetParams, core::Request};
use restow_core::model::{ObjectName, Resource};

use super::{
    Cluster, Failure, Listable, Verb,
    requests::{all_of, discovery_of},
};

impl Cluster {
    /// Whether the server says that there is no such namespace.
    pub async fn lacks_namespace(&self, name: &str) -> bool {
        let request = all_of::<Namespace>().get_metadata(name, &GetParams::default());
        matches!(
            self.send(Verb::Get, request).await,
            Err(Failure::NamespaceGone)
        )
    }

    /// Whether the server says that there is no such Service.
    pub async fn lacks_service(&self, service: &ObjectName) -> bool {
        let services = Listable::core("Service", "services");
        let read = self.get_object(&services, service).await;
        matches!(read, Err(Failure::Deleted | Failure::NamespaceGone))
    }

    /// Whether discovery shows the storage version. An unserved one may have no hash, which counts
    /// as agreeing.
    pub async fn discovery_agrees(
        &self,
        resource: &Resource,
        served: &str,
    ) -> Result<bool, Failure> {
        let listed: APIResourceList = match self
            .send(Verb::Get, discovery_of(&resource.api_version(served)))
            .await
        {
            Err(Failure::PathGone | Failure::Deleted) => return Ok(false),
            reply => reply?.json()?,
        };
        let Some(found) = listed
            .resources
            .into_iter()
            .find(|found| found.name == resource.plural)
        else {
            return Ok(false);
        };
        Ok(
            match found.storage_version_hash.filter(|hash| !hash.is_empty()) {
                Some(hash) => hash == resource.storage_hash(),
                None => !resource.serves(resource.storage()),
            },
        )
    }

    /// Every served `apiVersion`. Each group's preferred one comes before its others.
    pub async fn api_versions(&self) -> Result<Vec<String>, Failure> {
        let request = Request::new("").get("apis", &GetParams::default());
        let listed: APIGroupList = self.send(Verb::Get, request).await?.json()?;
        let versions = listed
            .groups
            .into_iter()
            .flat_map(|group| group.versions)
            .map(|version| version.group_version);
        Ok(["v1".to_owned()].into_iter().chain(versions).collect())
    }

    /// The garbage collector, too, looks only at kinds that can be listed and deleted.
    pub async fn listable(&self, api_version: &str) -> Result<Vec<Listable>, Failure> {
        let group = api_version
            .split_once('/')
            .map(|(group, _)| format!(".{group}"))
            .unwrap_or_default();
        let kinds = self.api_resources(api_version).await?.into_iter();
        let kinds = kinds.filter(|kind| {
            ["list", "delete"]
                .iter()
                .all(|verb| kind.verbs.iter().any(|has| has == verb))
        });
        let listable = |found: APIResource| Listable {
            name: format!("{}{group}", found.name),
            api_version: api_version.to_owned(),
            plural: found.name,
            kind: found.kind,
        };
        Ok(kinds.map(listable).collect())
    }
}
