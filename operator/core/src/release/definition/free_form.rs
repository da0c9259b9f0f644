//! Clears `spec.preserveUnknownFields`, beside which the server allows no default and no webhook.

use serde_json::{Value, json};

use super::Definition;

const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";

impl Definition {
    /// Each version's schema says the same in its place, so no value is pruned.
    pub(super) fn with_free_form_versions(&self) -> Self {
        let mut edited = self.clone();
        if self.0["spec"]["preserveUnknownFields"] != true {
            return edited;
        }
        let is_structural = self.is_structural();
        edited.0["spec"]["preserveUnknownFields"] = json!(false);
        edited.edit_versions(|versions| {
            for version in versions {
                let root = &mut version["schema"]["openAPIV3Schema"];
                if root.is_null() || !is_structural {
                    let rules = root.get("x-kubernetes-validations").cloned();
                    *root = json!({"type": "object"});
                    if let Some(rules) = rules {
                        root["x-kubernetes-validations"] = rules;
                    }
                }
                let metadata = root.pointer("/properties/metadata").cloned();
                preserve_everywhere(root);
                if let Some(metadata) = metadata {
                    root["properties"]["metadata"] = metadata;
                }
            }
        });
        edited
    }

    /// If not, the server takes its versions only without their schemas once the flag is cleared.
    pub(super) fn is_structural(&self) -> bool {
        let mut conditions = self.0["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        !conditions.any(|condition| {
            condition["type"] == "NonStructuralSchema"
                && condition["status"] == "True"
                && has_other_violation(condition)
        })
    }
}

/// The server counts `spec.preserveUnknownFields` itself among the violations.
fn has_other_violation(condition: &Value) -> bool {
    let message = condition["message"].as_str().unwrap_or_default();
    message.contains("openAPIV3Schema")
}

fn preserve_everywhere(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    keywords.retain(|name, value| name != "additionalProperties" || value.is_object());
    for (name, part) in keywords.iter_mut() {
        match (name.as_str(), part) {
            ("properties", Value::Object(fields)) => {
                fields.values_mut().for_each(preserve_everywhere)
            }
            ("items" | "additionalProperties", part) => preserve_everywhere(part),
            _ => {}
        }
    }
    if schema["type"] == "object" {
        schema[PRESERVE] = json!(true);
    }
}

/// A property that is named `default` counts too, which does no harm.
pub(super) fn has_default(schema: &Value) -> bool {
    let mut keywords = schema.as_object().into_iter().flatten();
    keywords.any(|(name, part)| name == "default" || has_default(part))
}
