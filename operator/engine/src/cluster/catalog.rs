//! Requests about all resources that the server has, and about how it stores them.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use kube::{api::GetParams, core::Request};
use restow_fields::OpenApi;
use serde_json::Value;

use super::{
    Cluster, Detail, Failure, Listable, Verb,
    requests::{collection, discovery_of},
};

pub const STORAGE_VERSIONS_GROUP: &str = "internal.apiserver.k8s.io";

impl Cluster {
    /// Without subresources.
    pub async fn api_resources(&self, api_version: &str) -> Result<Vec<APIResource>, Failure> {
        let listed: APIResourceList = self
            .send(Verb::Get, discovery_of(api_version))
            .await?
            .json()?;
        Ok(listed
            .resources
            .into_iter()
            .filter(|resource| !resource.name.contains('/'))
            .collect())
    }

    /// Each `apiVersion` that an extension server serves, from storage of its own.
    pub async fn aggregated_api_versions(&self) -> Result<BTreeSet<String>, Failure> {
        let kind = Listable {
            name: "apiservices.apiregistration.k8s.io".to_owned(),
            api_version: "apiregistration.k8s.io/v1".to_owned(),
            plural: "apiservices".to_owned(),
            kind: "APIService".to_owned(),
        };
        let (mut lister, mut found) = (
            self.lister(&kind, "", Default::default(), Detail::Content),
            BTreeSet::new(),
        );
        while let Some(page) = lister.next().await? {
            for item in page {
                let spec = serde_json::from_str::<Value>(item.get())?["spec"].take();
                if let (Some(group), Some(version), true) = (
                    spec["group"].as_str(),
                    spec["version"].as_str(),
                    spec["service"].is_object(),
                ) {
                    found.insert(format!("{group}/{version}"));
                }
            }
        }
        Ok(found)
    }

    pub async fn open_api(&self, api_version: &str) -> Result<OpenApi, Failure> {
        let (parent, version) = match api_version.split_once('/') {
            Some((group, version)) => (format!("/openapi/v3/apis/{group}"), version),
            None => ("/openapi/v3/api".to_owned(), api_version),
        };
        self.send(
            Verb::Get,
            Request::new(parent).get(version, &GetParams::default()),
        )
        .await?
        .json()
    }

    /// Whether all API servers encode the resource in one version, and if so in which. `None` if
    /// they have published nothing about it. `api_version` is that of the StorageVersion API.
    pub async fn common_encoding(
        &self,
        api_version: &str,
        group: &str,
        plural: &str,
    ) -> Result<Option<Option<String>>, Failure> {
        let name = format!("{}.{plural}", if group.is_empty() { "core" } else { group });
        let request =
            collection(api_version, "storageversions", None).get(&name, &GetParams::default());
        match self.send(Verb::Get, request).await {
            Err(Failure::Deleted) => Ok(None),
            reply => Ok(Some(
                reply?.json::<Value>()?["status"]["commonEncodingVersion"]
                    .as_str()
                    .map(str::to_owned),
            )),
        }
    }
}
