//! The collections and parameters that requests are built from.

use http::{HeaderValue, header};
use kube::{
    Resource,
    api::{ApiResource, DynamicObject, GetParams, ListParams, PatchParams, PostParams},
    core::Request,
};
use restow_core::model::OWN_MANAGER;

use super::{Persistence, Verb, client::BuiltRequest};

/// The objects of a type that is known when restow is built, in all namespaces.
pub fn all_of<K: Resource<DynamicType = ()>>() -> Request {
    Request::new(K::url_path(&(), None))
}

/// The objects of any resource, through one version.
pub fn collection(api_version: &str, plural: &str, namespace: Option<&str>) -> Request {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let resource = ApiResource {
        group: group.to_owned(),
        version: version.to_owned(),
        api_version: api_version.to_owned(),
        plural: plural.to_owned(),
        kind: String::new(),
    };
    Request::new(DynamicObject::url_path(&resource, namespace))
}

/// The list of the resources that one `apiVersion` serves.
pub fn discovery_of(api_version: &str) -> BuiltRequest {
    let (parent, version) = match api_version.split_once('/') {
        Some((group, version)) => (format!("/apis/{group}"), version),
        None => ("/api".to_owned(), api_version),
    };
    Request::new(parent).get(version, &GetParams::default())
}

/// An empty token starts at the beginning.
pub fn page(token: &str, limit: usize) -> ListParams {
    ListParams::default()
        .limit(limit.try_into().unwrap_or(u32::MAX))
        .continue_token(token)
}

pub fn own_patch() -> PatchParams {
    PatchParams::apply(OWN_MANAGER)
}

/// For a patch of an object.
pub fn writing(persistence: Persistence) -> (Verb, PatchParams) {
    match persistence {
        Persistence::Store => (Verb::Rewrite, own_patch()),
        Persistence::DryRun => (Verb::DryRun, own_patch().dry_run()),
    }
}

pub fn own_post(persistence: Persistence) -> PostParams {
    PostParams {
        dry_run: persistence == Persistence::DryRun,
        field_manager: Some(OWN_MANAGER.to_owned()),
    }
}

/// Asks for only the metadata in the reply. kube does not offer that for a subresource.
pub fn metadata_reply(request: BuiltRequest) -> BuiltRequest {
    const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
    let mut request = request?;
    request
        .headers_mut()
        .insert(header::ACCEPT, HeaderValue::from_static(METADATA));
    Ok(request)
}
