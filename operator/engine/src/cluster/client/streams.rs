//! Replies that are read as they come, and never held whole: watches and the server's metrics.

use std::{future::ready, time::Duration};

use futures::{
    AsyncBufReadExt, AsyncReadExt, StreamExt, TryStreamExt,
    io::BufReader,
    stream::{self, LocalBoxStream},
};
use http::{HeaderValue, header};
use http_body_util::BodyExt;
use kube::{
    api::{GetParams, ListParams, WatchEvent, WatchParams},
    client::Body,
    core::Request,
};
use restow_core::model::Resource;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

use super::{BuiltRequest, Cluster, MAX_REPLY_BYTES, Verb};
use crate::cluster::{Failure, Listable, ListedPage, requests::collection, transport::Streamed};

const WATCH_STARTS_WITHIN: Duration = Duration::from_secs(2);

/// Keeps only the lines of a reply that start with one of these.
#[derive(Clone, Copy)]
pub(super) struct WantedLines(&'static [&'static str]);

impl WantedLines {
    pub(super) async fn read(self, body: Body) -> Result<Vec<u8>, Failure> {
        let chunks = body.into_data_stream().map_err(std::io::Error::other);
        let mut reader = BufReader::new(Box::pin(chunks).into_async_read());
        let mut kept = Vec::new();
        loop {
            let start = kept.len();
            let mut room = (&mut reader).take((MAX_REPLY_BYTES - start) as u64);
            let read = room.read_until(b'\n', &mut kept).await;
            let is_wanted = |prefix: &&str| kept[start..].starts_with(prefix.as_bytes());
            match read.map_err(|error| Failure::unreachable(&error))? {
                _ if kept.len() == MAX_REPLY_BYTES => return Err(Failure::ReplyTooLarge),
                0 => return Ok(kept),
                _ if self.0.iter().any(is_wanted) => {}
                _ => kept.truncate(start),
            }
        }
    }
}

impl Cluster {
    /// The lines that start so, in Prometheus' text format, from whichever API server answers. With
    /// many CRDs the whole reply is tens of megabytes.
    pub async fn metrics(&self, prefixes: &'static [&'static str]) -> Result<Vec<u8>, Failure> {
        let request = metrics_request(prefixes)?;
        Ok(self.send(Verb::Get, Ok(request)).await?.body)
    }

    /// The same on a connection that is not used again, so that a load balancer chooses anew.
    pub async fn metrics_of_any_server(
        &self,
        prefixes: &'static [&'static str],
    ) -> Result<Vec<u8>, Failure> {
        let mut request = metrics_request(prefixes)?;
        let close = HeaderValue::from_static("close");
        request.headers_mut().insert(header::CONNECTION, close);
        Ok(self.send(Verb::Get, Ok(request)).await?.body)
    }

    /// The `resourceVersion` from which a watch shows all that happens to a kind from now on.
    pub async fn revision(&self, kind: &Listable) -> Result<String, Failure> {
        let all = collection(&kind.api_version, &kind.plural, None);
        let request = all.list_metadata(&ListParams::default().limit(1));
        let page: ListedPage = self.send(Verb::List, request).await?.json()?;
        Ok(page.metadata.resource_version.unwrap_or_default())
    }

    /// Watches the metadata of a kind's objects, outside the budget. The server ends the stream
    /// after some minutes.
    pub async fn watch<T: Clone + DeserializeOwned + 'static>(
        &self,
        kind: &Listable,
        revision: &str,
    ) -> Result<LocalBoxStream<'static, Result<WatchEvent<T>, Failure>>, Failure> {
        let all = collection(&kind.api_version, &kind.plural, None);
        let request = all.watch_metadata(&WatchParams::default(), revision)?;
        let events = self.shared.client.request_events(request).await;
        let checked = events.map_err(classified)?.map(|event| match event {
            Ok(WatchEvent::Error(status)) => Err(classified(kube::Error::Api(status))),
            event => event.map_err(classified),
        });
        Ok(checked.boxed_local())
    }

    /// Call it before a change of a CRD's spec. What it gives ends once the API server has finished
    /// each write that it began under the old spec, since only then does it end the old watches.
    ///
    /// It knows only the server that answers, and ends at once if restow may not watch.
    pub async fn end_of_old_writes(&self, resource: &Resource) -> impl Future<Output = ()> + use<> {
        let all = collection(
            &resource.api_version(resource.best_target()),
            &resource.plural,
            None,
        );
        let of_no_object = WatchParams::default()
            .fields("metadata.name=-")
            .disable_bookmarks();
        let events = async {
            let request = all.watch_metadata(&of_no_object, "0").ok()?;
            self.shared
                .client
                .request_events::<Value>(request)
                .await
                .ok()
        };
        let events = timeout(WATCH_STARTS_WITHIN, events).await.ok().flatten();
        stream::iter(events)
            .flatten()
            .take_while(|event| ready(event.is_ok()))
            .for_each(async |_| ())
    }
}

fn metrics_request(prefixes: &'static [&'static str]) -> BuiltRequest {
    let mut request = Request::new("").get("metrics", &GetParams::default())?;
    request.extensions_mut().insert(WantedLines(prefixes));
    request.extensions_mut().insert(Streamed);
    Ok(request)
}

fn classified(error: kube::Error) -> Failure {
    match error {
        kube::Error::Api(status) => {
            let body = serde_json::to_vec(&status).unwrap_or_default();
            Failure::classify(status.code, None, &body)
        }
        kube::Error::SerdeError(error) => Failure::Unreadable(error),
        error => Failure::unreachable(&error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_wanted_lines_count_against_the_limit() {
        let read = async |text: String| WantedLines(&["a"]).read(text.into_bytes().into()).await;
        let line = "x".repeat(MAX_REPLY_BYTES / 4);

        let few = read(format!("a1\n{}a2", format!("b{line}\n").repeat(5))).await;
        let many = read(format!("a{line}\n").repeat(5)).await;

        assert_eq!(few.unwrap(), b"a1\na2");
        assert!(matches!(many, Err(Failure::ReplyTooLarge)));
    }
}
