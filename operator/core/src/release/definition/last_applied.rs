//! Keeps kubectl's copy of a CRD in step with an edit. The server lets `kubectl apply
//! --server-side` take a field over from plain `kubectl apply` only while that copy has the field's
//! live value.

use serde_json::{Value, json};

use super::Definition;
use crate::manifest::LAST_APPLIED;

/// The server's limit for all of an object's annotations.
const MAX_ANNOTATIONS_BYTES: usize = 256 << 10;

impl Definition {
    pub fn has_last_applied(&self) -> bool {
        self.0["metadata"]["annotations"][LAST_APPLIED].is_string()
    }

    /// `after` is this edit of `before`, as the server would store it. The copy gains no field,
    /// since a plain apply would remove that again.
    pub fn with_last_applied_in_step(self, before: &Self, after: &Self) -> Self {
        let text = before.0["metadata"]["annotations"][LAST_APPLIED].as_str();
        let Some(old) = text.and_then(|text| serde_json::from_str::<Value>(text).ok()) else {
            return self;
        };
        let mut copy = old.clone();
        for part in ["/spec", "/metadata/labels", "/metadata/annotations"] {
            let [before, after] = [before, after].map(|crd| crd.0.pointer(part));
            if let (Some(copy), Some(before), Some(after)) = (copy.pointer_mut(part), before, after)
            {
                follow(copy, before, after);
            }
        }
        let mut edited = self.clone();
        let annotations = &mut edited.0["metadata"]["annotations"];
        annotations[LAST_APPLIED] = json!(as_kubectl_writes(&copy));
        let all = annotations.as_object().into_iter().flatten();
        let bytes = all.map(|(name, value)| name.len() + value.as_str().map_or(0, str::len));
        match copy != old && bytes.sum::<usize>() <= MAX_ANNOTATIONS_BYTES {
            true => edited,
            false => self,
        }
    }
}

fn follow(copy: &mut Value, before: &Value, after: &Value) {
    match copy {
        _ if before == after => {}
        Value::Object(fields) if after.is_object() => fields.retain(|name, field| {
            follow(field, &before[name], &after[name]);
            before.get(name).is_none() || after.get(name).is_some()
        }),
        _ => *copy = after.clone(),
    }
}

/// So that an edit which is taken back leaves the same bytes.
fn as_kubectl_writes(copy: &Value) -> String {
    format!("{copy}\n")
        .replace('<', r"\u003c")
        .replace('>', r"\u003e")
        .replace('&', r"\u0026")
}
