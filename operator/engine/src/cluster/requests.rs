//! What requests are built from, and what each is for.

use http::{HeaderValue, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::{
    Resource,
    api::{ApiResource, DynamicObject, GetParams, ListParams, PatchParams, PostParams},
    core::Request,
};
use restow_core::model::{OWN_MANAGER, split_api_version};
use serde::Deserialize;
use serde_json::value::RawValue;

/// The objects of a type that is known when restow is built, in all namespaces.
pub fn all_of<K: Resource<DynamicType = ()>>() -> Request {
    Request::new(K::url_path(&(), None))
}

/// The objects of any resource, through one version.
pub fn collection(api_version: &str, plural: &str, namespace: Option<&str>) -> Request {
    let (group, version) = split_api_version(api_version);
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

/// How much of an object a reply holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
    Metadata,
    Content,
}

/// Whether a write is stored, or is a dry run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Persistence {
    Store,
    DryRun,
}

/// Items stay unparsed, so that one which cannot be read does not fail its page.
#[derive(Deserialize)]
pub struct ListedPage {
    pub metadata: ListMeta,
    /// An empty list of metadata has null here.
    pub items: Option<Vec<Box<RawValue>>>,
}

/// A kind, and the version to reach it through.
#[derive(Clone, Debug)]
pub struct Listable {
    /// As kubectl takes it, such as `deployments.apps`.
    pub name: String,
    pub api_version: String,
    pub plural: String,
    pub kind: String,
}

/// A request as kube builds it. It refuses a name that cannot stand in a path.
pub(super) type BuiltRequest = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

/// What a request is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Get,
    List,
    /// The only kind of request that changes an object of a swept resource.
    Rewrite,
    DryRun,
    Probe,
    Rehearsal,
    Trim,
    /// A change of a CRD's spec or metadata, which only commands make.
    EditCrd,
    Lease,
    /// A write of restow's own resources, or of an Event.
    Report,
    AccessReview,
}
