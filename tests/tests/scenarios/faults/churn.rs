//! Clients that create, change and delete objects, and the record of what the objects should hold.

use std::collections::BTreeMap;

use rand::{Rng, rngs::StdRng, seq::IteratorRandom};

use crate::prelude::*;

/// Each object's values and entries, versions aside.
#[derive(Default)]
pub struct Expected {
    objects: BTreeMap<String, Value>,
    /// The last acknowledged write of `spec.replicas`.
    replicas: BTreeMap<String, u32>,
}

/// Sends a request until a server that is up answers it.
fn insist(send: impl FnMut() -> Reply) -> Reply {
    eventually(send, |reply| {
        reply.is_ok() || reply.body["reason"] == "NotFound"
    })
}

impl Expected {
    pub fn of(widgets: &Kind) -> Self {
        Self {
            objects: widgets.essence(),
            ..Self::default()
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.objects.keys()
    }

    pub fn change(&mut self, widgets: &Kind, api: &Api, name: &str) {
        let replicas = self.replicas.entry(name.to_owned()).or_default();
        *replicas += 1;
        let path = widgets.path("v2", name) + "?fieldManager=churner";
        insist(|| api.merge(&path, &json!({"spec": {"replicas": *replicas}}))).ok();
    }

    pub fn churn(&mut self, widgets: &Kind, random: &mut StdRng) {
        let name = self.names().choose(random).unwrap().clone();
        match random.random_range(0..6) {
            0 => {
                // It sorts among the others, so that it can appear behind the sweep or ahead of it.
                let name = format!("{}-{}", &name[..5], random.random::<u32>());
                let mut made =
                    insist(|| widgets.apply("dave v2", &name, json!({"spec": {"size": 1}}))).ok();
                made["metadata"]
                    .as_object_mut()
                    .unwrap()
                    .remove("resourceVersion");
                (
                    made["apiVersion"],
                    made["metadata"]["managedFields"][0]["apiVersion"],
                ) = (Value::Null, Value::Null);
                self.objects.insert(name, made);
            }
            1 if self.objects.len() > 125 => {
                let _ = insist(|| widgets.delete("v2", &name));
                self.objects.remove(&name);
            }
            _ => self.change(widgets, &widgets.plane.api, &name),
        }
    }

    #[track_caller]
    pub fn assert_kept(&self, widgets: &Kind) {
        let stored = widgets.essence();
        assert_same(stored.keys(), self.objects.keys(), "the objects");
        for (name, mut object) in stored {
            let mut expected = self.objects[&name].clone();
            if let Some(replicas) = self.replicas.get(&name) {
                expected["spec"]["replicas"] = json!(replicas);
                expected["metadata"]["generation"] = object["metadata"]["generation"].clone();
                let entries = object["metadata"]["managedFields"].as_array_mut().unwrap();
                let own = entries
                    .iter()
                    .position(|entry| entry["manager"] == "churner")
                    .expect("the churner's entry");
                assert_eq!(
                    entries.remove(own)["fieldsV1"],
                    json!({"f:spec": {"f:replicas": {}}}),
                    "{name}"
                );
            }
            assert_eq!(object, expected, "{name}");
        }
    }
}
