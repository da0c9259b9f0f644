//! Requests about kinds other than the one that is migrated.

use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};

use super::{
    ApiRequest, Cluster, Failure, ListedPage,
    objects::{METADATA, METADATA_LIST},
};

/// A kind whose objects can have owners.
pub struct Listable {
    /// As kubectl takes it, such as `deployments.apps`.
    pub name: String,
    api_version: String,
    plural: String,
}

fn call(verb: &'static str, api_version: &str, plural: Option<&str>) -> ApiRequest {
    let root = if api_version.contains('/') {
        "apis"
    } else {
        "api"
    };
    ApiRequest::new(
        verb,
        Method::GET,
        &Vec::from_iter(
            [root]
                .into_iter()
                .chain(api_version.split('/'))
                .chain(plural),
        ),
    )
}

impl Cluster {
    /// Whether the server says that there is no such namespace.
    pub async fn lacks_namespace(&self, name: &str) -> bool {
        let get = ApiRequest::new("get", Method::GET, &["api", "v1", "namespaces", name])
            .accept(METADATA);
        matches!(self.send(&get).await, Err(Failure::NamespaceGone))
    }

    /// Every served `apiVersion`. Each group's preferred one comes before its others.
    pub async fn api_versions(&self) -> Result<Vec<String>, Failure> {
        let listed: APIGroupList = self
            .send(&ApiRequest::new("get", Method::GET, &["apis"]))
            .await?
            .json()?;
        let versions = listed
            .groups
            .into_iter()
            .flat_map(|group| group.versions)
            .map(|version| version.group_version);
        Ok(["v1".to_owned()].into_iter().chain(versions).collect())
    }

    /// The garbage collector, too, looks only at kinds that can be listed and deleted.
    pub async fn listable(&self, api_version: &str) -> Result<Vec<Listable>, Failure> {
        let listed: APIResourceList = self.send(&call("get", api_version, None)).await?.json()?;
        let group = api_version
            .split_once('/')
            .map(|(group, _)| format!(".{group}"))
            .unwrap_or_default();
        let kinds = listed.resources.into_iter();
        let kinds = kinds.filter(|kind| {
            ["list", "delete"]
                .iter()
                .all(|verb| kind.verbs.iter().any(|has| has == verb))
        });
        let listable = |plural: String| Listable {
            name: format!("{plural}{group}"),
            api_version: api_version.to_owned(),
            plural,
        };
        Ok(kinds.map(|kind| listable(kind.name)).collect())
    }

    pub async fn list_metadata(
        &self,
        kind: &Listable,
        token: &str,
        limit: usize,
    ) -> Result<ListedPage, Failure> {
        let list = call("list", &kind.api_version, Some(&kind.plural)).accept(METADATA_LIST);
        self.send(
            &list
                .query("limit", &limit.to_string())
                .query("continue", token),
        )
        .await?
        .json()
    }
}
