//! Requests about the objects of any kind that discovery lists.

use kube::{
    api::{GetParams, ListParams},
    core::Request,
};
use restow_core::model::{Crd, ObjectName};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{
    Cluster, Detail, Failure, Listable, ListedPage, Verb,
    requests::{collection, page},
};

const PAGE_BYTES: usize = 1 << 20;
const MAX_EXPIRIES: usize = 3;

/// Lists a kind in pages of about a megabyte.
pub struct Lister<'a> {
    cluster: &'a Cluster,
    collection: Request,
    selectors: ListParams,
    detail: Detail,
    /// `None` after the last page.
    token: Option<String>,
    limit: usize,
    max_limit: usize,
}

impl Listable {
    pub fn core(kind: &str, plural: &str) -> Self {
        Self {
            name: plural.to_owned(),
            api_version: "v1".to_owned(),
            plural: plural.to_owned(),
            kind: kind.to_owned(),
        }
    }

    pub fn crds() -> Self {
        Self {
            name: "customresourcedefinitions.apiextensions.k8s.io".to_owned(),
            api_version: "apiextensions.k8s.io/v1".to_owned(),
            plural: "customresourcedefinitions".to_owned(),
            kind: "CustomResourceDefinition".to_owned(),
        }
    }

    /// An empty namespace stands for all of them, or for none.
    fn collection(&self, namespace: &str) -> Request {
        let namespace = Some(namespace).filter(|namespace| !namespace.is_empty());
        collection(&self.api_version, &self.plural, namespace)
    }
}

impl Cluster {
    pub fn lister(
        &self,
        kind: &Listable,
        namespace: &str,
        selectors: ListParams,
        detail: Detail,
    ) -> Lister<'_> {
        Lister {
            cluster: self,
            collection: kind.collection(namespace),
            selectors,
            detail,
            token: Some(String::new()),
            limit: page_sizes(detail).0,
            max_limit: page_sizes(detail).1,
        }
    }

    /// `None` for a kind that no CRD defines.
    pub async fn crd_of(&self, kind: &str) -> Result<Option<Crd>, Failure> {
        if !kind.contains('.') {
            return Ok(None);
        }
        match self.crd(kind).await {
            Err(Failure::Deleted) => Ok(None),
            read => Ok(Some(read?.0)),
        }
    }

    pub async fn get_object(&self, kind: &Listable, name: &ObjectName) -> Result<Vec<u8>, Failure> {
        let request = kind
            .collection(&name.namespace)
            .get(&name.name, &GetParams::default());
        Ok(self.send(Verb::Get, request).await?.body)
    }
}

/// The number of objects in the first page, and the most in any.
fn page_sizes(detail: Detail) -> (usize, usize) {
    match detail {
        Detail::Metadata => (100, 1000),
        Detail::Content => (4, 32),
    }
}

impl Lister<'_> {
    /// For a kind whose objects are mostly not much larger than their metadata.
    pub fn of_small_objects(self) -> Self {
        let (limit, max_limit) = page_sizes(Detail::Metadata);
        Self {
            limit,
            max_limit,
            ..self
        }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<Box<RawValue>>>, Failure> {
        let mut expiries = 0;
        while let Some(token) = &self.token {
            match self.fetch(token).await {
                Ok(listed) => {
                    let items = listed.items.unwrap_or_default();
                    let bytes: usize = items.iter().map(|item| item.get().len()).sum();
                    if let Some(fitting) = (PAGE_BYTES * items.len()).checked_div(bytes) {
                        self.limit = fitting.clamp(1, self.max_limit);
                    }
                    self.token = listed.metadata.continue_.filter(|token| !token.is_empty());
                    return Ok(Some(items));
                }
                Err(Failure::ReplyTooLarge) if self.limit > 1 => {
                    self.limit = self.limit.div_ceil(4)
                }
                Err(Failure::Expired(Some(replacement))) if expiries < MAX_EXPIRIES => {
                    expiries += 1;
                    self.token = Some(replacement);
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(None)
    }

    /// What `keep` makes of each object, for a kind of which that is small enough to hold.
    pub async fn collect<T: DeserializeOwned, K>(
        mut self,
        keep: impl Fn(T) -> K,
    ) -> Result<Vec<K>, Failure> {
        let mut all = Vec::new();
        while let Some(items) = self.next().await? {
            for item in items {
                all.push(keep(serde_json::from_str(item.get())?));
            }
        }
        Ok(all)
    }

    async fn fetch(&self, token: &str) -> Result<ListedPage, Failure> {
        let parameters = ListParams {
            label_selector: self.selectors.label_selector.clone(),
            field_selector: self.selectors.field_selector.clone(),
            ..page(token, self.limit)
        };
        let request = match self.detail {
            Detail::Metadata => self.collection.list_metadata(&parameters),
            Detail::Content => self.collection.list(&parameters),
        };
        self.cluster.send(Verb::List, request).await?.json()
    }
}
