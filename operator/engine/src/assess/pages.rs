//! Lists a kind in pages of bounded size, stepping past objects that cannot be converted.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use restow_core::{
    findings::Finding,
    model::{ObjectName, VersionPlan},
};
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::sync::OnceCell;

use crate::cluster::{Detail, Failure, ListedPage, Objects};

const FIRST_PAGE: usize = 10;
const MAX_PAGE: usize = 500;
const MAX_EXPIRIES: usize = 3;
const PAGE_BYTES: usize = 2 << 20;

/// Lists one kind page by page, and sizes each page by the bytes of the last.
pub struct Pager<'a> {
    objects: Objects<'a>,
    plan: &'a VersionPlan,
    /// The versions whose content is wanted. The first is listed. So are the others behind a
    /// conversion webhook, and elsewhere only when a plan asks.
    views: Vec<&'a str>,
    /// `None` after the last page.
    token: Option<String>,
    limit: usize,
    /// How often the list has had to begin again.
    restarts: usize,
    tries_other_versions: bool,
    /// The last key that could not be decrypted.
    stepped_past: Option<String>,
}

/// One page of a list, with the same objects through other versions where those are wanted.
pub struct Page<'a> {
    pub items: Vec<(ObjectName, Box<RawValue>)>,
    /// The version that the items were read through, if they have content.
    pub view: Option<&'a str>,
    pub next: Option<String>,
    pub remaining: Option<i64>,
    /// Its one item has only a name, which an error gave.
    pub is_undecryptable: bool,
    token: String,
    other_views: BTreeMap<&'a str, OnceCell<BTreeMap<ObjectName, Box<RawValue>>>>,
}

/// The finding for a list that failed after the object `after`.
pub fn list_finding(plan: &VersionPlan, failure: &Failure, after: Option<ObjectName>) -> Finding {
    match failure.finding_for(&plan.resource, &plan.target) {
        forbidden @ Finding::Forbidden { .. } => forbidden,
        cause => Finding::ListStopped {
            after,
            cause: Box::new(cause),
        },
    }
}

/// Reads nothing but the name, at any depth of nesting.
fn named(page: ListedPage) -> serde_json::Result<Vec<(ObjectName, Box<RawValue>)>> {
    #[derive(Deserialize)]
    struct Named {
        metadata: ObjectName,
    }
    let items = page.items.into_iter().flatten();
    items
        .map(|item| Ok((serde_json::from_str::<Named>(item.get())?.metadata, item)))
        .collect()
}

impl<'a> Pager<'a> {
    /// An empty token starts at the beginning.
    pub fn new(
        objects: Objects<'a>,
        plan: &'a VersionPlan,
        views: Vec<&'a str>,
        token: String,
    ) -> Self {
        Self {
            objects,
            plan,
            views,
            token: Some(token),
            limit: FIRST_PAGE,
            restarts: 0,
            tries_other_versions: true,
            stepped_past: None,
        }
    }

    /// Fails at an object that cannot be converted to the version that is asked for first.
    pub fn through_first_version_alone(self) -> Self {
        Self {
            tries_other_versions: false,
            ..self
        }
    }

    pub async fn next(&mut self) -> Result<Option<Page<'a>>, Failure> {
        let mut expiries = 0;
        while let Some(token) = self.token.clone() {
            match self.fetch(token).await {
                Ok(page) => {
                    // Listed now, they are ready by the time that the page's turn comes.
                    for version in self
                        .views_of_every_page()
                        .iter()
                        .filter(|version| page.view != Some(version))
                    {
                        page.list_through(&self.objects, version).await;
                    }
                    return Ok(Some(page));
                }
                // Whatever was created since the list began is stored in the storage version
                // already.
                Err(Failure::Expired(Some(replacement))) if expiries < MAX_EXPIRIES => {
                    expiries += 1;
                    self.token = Some(replacement);
                }
                Err(Failure::Expired(None)) if self.restarts < MAX_EXPIRIES => {
                    self.restarts += 1;
                    self.token = Some(String::new());
                }
                Err(
                    Failure::ConversionRefused(_)
                    | Failure::ConversionDown(_)
                    | Failure::StoredInRemoved(_)
                    | Failure::Undecryptable(_)
                    | Failure::ReplyTooLarge,
                ) if self.limit > 1 => {
                    self.limit = self.limit.div_ceil(4);
                }
                Err(Failure::Undecryptable(Some(key)))
                    if self.stepped_past.as_ref() != Some(&key) =>
                {
                    return Ok(Some(self.step_past(key)));
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(None)
    }

    /// No list gets past an object that cannot be decrypted, so this makes the continue token that
    /// the server would have given. A server that does not take it fails the next page.
    fn step_past(&mut self, key: String) -> Page<'a> {
        let mut parts = key.rsplit('/').map(str::to_owned);
        let name = ObjectName {
            name: parts.next().unwrap_or_default(),
            namespace: parts
                .next()
                .filter(|_| self.plan.resource.namespaced)
                .unwrap_or_default(),
        };
        let token = json!({"v": "meta.k8s.io/v1", "rv": -1, "start": format!("{name}\0")});
        self.token = Some(BASE64_URL_SAFE_NO_PAD.encode(token.to_string()));
        self.stepped_past = Some(key);
        Page {
            items: vec![(name, RawValue::NULL.to_owned())],
            view: None,
            next: self.token.clone(),
            remaining: None,
            is_undecryptable: true,
            token: String::new(),
            other_views: BTreeMap::new(),
        }
    }

    fn views_of_every_page(&self) -> &[&'a str] {
        match self.plan.resource.webhook {
            Some(_) => &self.views,
            None => &[],
        }
    }

    /// One object that the webhook cannot convert fails its page, except through the version it is
    /// stored in.
    async fn fetch(&mut self, token: String) -> Result<Page<'a>, Failure> {
        let resource = &self.plan.resource;
        let detail = if self.views.is_empty() {
            Detail::Metadata
        } else {
            Detail::Content
        };
        let preferred = self.views.first().copied().unwrap_or(&self.plan.target);
        let mut others = resource
            .versions
            .iter()
            .filter(|v| {
                self.tries_other_versions && resource.can_read(&v.name) && v.name != preferred
            })
            .map(|v| v.name.as_str());
        let mut version = preferred;
        let listed = loop {
            match (
                self.objects.list(version, detail, &token, self.limit).await,
                others.next(),
            ) {
                (Err(Failure::ConversionRefused(_) | Failure::ConversionDown(_)), Some(other)) => {
                    version = other
                }
                (result, _) => break result?,
            }
        };
        let (next, remaining) = (
            listed.metadata.continue_.clone(),
            listed.metadata.remaining_item_count,
        );
        let items = named(listed)?;
        let bytes: usize = items.iter().map(|(_, item)| item.get().len()).sum();
        let bytes = bytes * self.views_of_every_page().len().max(1);
        self.limit =
            (PAGE_BYTES * items.len() / bytes.max(1)).clamp(1, MAX_PAGE.min(self.limit * 10));
        self.token = next.filter(|token| !token.is_empty());
        Ok(Page {
            items,
            view: (detail == Detail::Content).then_some(version),
            next: self.token.clone(),
            remaining,
            is_undecryptable: false,
            token,
            other_views: self
                .views
                .iter()
                .map(|version| (*version, OnceCell::new()))
                .collect(),
        })
    }
}

impl Page<'_> {
    /// An item's content through another version, from one list for the whole page.
    /// `None` if that failed or missed the item, which then has to be read on its own.
    pub async fn other_view(
        &self,
        objects: &Objects<'_>,
        version: &str,
        name: &ObjectName,
    ) -> Option<&RawValue> {
        let items = self.list_through(objects, version).await?;
        items.get(name).map(Box::as_ref)
    }

    async fn list_through(
        &self,
        objects: &Objects<'_>,
        version: &str,
    ) -> Option<&BTreeMap<ObjectName, Box<RawValue>>> {
        let list = async || {
            let listed = objects
                .list(version, Detail::Content, &self.token, self.items.len())
                .await;
            listed
                .ok()
                .and_then(|listed| named(listed).ok())
                .into_iter()
                .flatten()
                .collect()
        };
        Some(self.other_views.get(version)?.get_or_init(list).await)
    }
}
