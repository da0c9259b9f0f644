//! Reduces a YAML or JSON document to what a check needs of it, while it is read.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
};

use restow_fields::digest;
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::{
    ADMISSION_GROUP,
    object_limit::ObjectLimit,
    tree::{MAX_OBJECT_MIB, Size},
};

pub const CRD_KIND: &str = "CustomResourceDefinition";
/// Of types, and of CRDs and admission objects.
pub const MAX_KEPT: usize = 10_000;
const MAX_NAMES: usize = 20;
/// Longer than any name, `apiVersion` or kind that Kubernetes takes.
const MAX_NAME_BYTES: usize = 320;

/// An `apiVersion` and a kind. In the items of a typed list they are empty until the list ends.
pub type Type = (String, String);

/// The objects of one type.
#[derive(Debug, Default)]
pub struct Manifests {
    pub count: i64,
    /// The first few.
    pub names: Vec<String>,
    /// The digest of each one's namespace and name.
    pub identities: HashSet<u64>,
}

/// What is kept of one YAML or JSON document of the input.
#[derive(Default)]
pub struct Document {
    pub manifests: BTreeMap<Type, Manifests>,
    /// CRDs, Conversions and admission objects, as JSON.
    pub kept: Vec<(Type, String)>,
    /// Why it is refused.
    pub fault: Option<String>,
    /// What it expands to.
    pub bytes: usize,
}

pub fn is_conversion(api_version: &str, kind: &str) -> bool {
    kind == restow_crds::Conversion::KIND && api_version.starts_with("restow.dev/")
}

impl Manifests {
    pub fn add(&mut self, more: Self) {
        self.count += more.count;
        self.names.extend(more.names);
        self.names.truncate(MAX_NAMES);
        self.identities.extend(more.identities);
    }
}

impl Document {
    fn of_object(object: Value, size: &Size) -> Self {
        let text = |pointer| {
            object
                .pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        let mut document = Self {
            bytes: size.bytes(),
            ..Self::default()
        };
        let (api_version, kind, name) =
            (text("/apiVersion"), text("/kind"), text("/metadata/name"));
        if api_version.len().max(kind.len()) > MAX_NAME_BYTES {
            document.fault = Some(format!(
                "an apiVersion or kind is longer than the limit of {MAX_NAME_BYTES} bytes"
            ));
            return document;
        }
        let name = name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned();
        let found: Type = (api_version.to_owned(), kind.to_owned());
        let may_be_kept = kind.is_empty()
            && (object["spec"]["versions"].is_array() || object["webhooks"].is_array());
        if !(kind == CRD_KIND
            || is_conversion(api_version, kind)
            || api_version.starts_with(ADMISSION_GROUP)
            || may_be_kept)
        {
            document.manifests.insert(
                found,
                Manifests {
                    count: 1,
                    identities: [digest((text("/metadata/namespace"), name.as_str()))].into(),
                    names: vec![name],
                },
            );
        } else if size.is_too_large() {
            document.fault = Some(format!(
                "{name:?} is larger than the limit of {MAX_OBJECT_MIB} MiB for one object"
            ));
        } else {
            document.kept.push((found, object.to_string()));
        }
        document
    }

    /// The objects of `other` take what their type lacks from `inherited`.
    pub fn add(&mut self, other: Self, inherited: (&str, &str)) {
        let complete = |(api_version, kind): Type| {
            let or = |own: String, inherited: &str| {
                if own.is_empty() {
                    inherited.to_owned()
                } else {
                    own
                }
            };
            (or(api_version, inherited.0), or(kind, inherited.1))
        };
        self.bytes += other.bytes;
        self.fault = self.fault.take().or(other.fault);
        if self.manifests.len().max(self.kept.len()) > MAX_KEPT {
            self.fault = Some(format!(
                "the input has more than {MAX_KEPT} CRDs or types of object"
            ));
        }
        if self.fault.is_some() {
            return;
        }
        for (found, manifests) in other.manifests {
            self.manifests
                .entry(complete(found))
                .or_default()
                .add(manifests);
        }
        self.kept.extend(
            other
                .kept
                .into_iter()
                .map(|(found, json)| (complete(found), json)),
        );
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ObjectLimit::begin_object();
        deserializer.deserialize_any(DocumentVisitor)
    }
}

struct DocumentVisitor;

/// A scalar is no object, and is skipped.
macro_rules! skip {
    ($($visit:ident($($scalar:ty)?)),*) => {$(
        fn $visit<E>(self $(, _: $scalar)?) -> Result<Document, E> {
            Ok(Document::default())
        }
    )*};
}

impl<'de> Visitor<'de> for DocumentVisitor {
    type Value = Document;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    skip!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Document, A::Error> {
        let mut all = Document::default();
        while let Some(item) = list.next_element()? {
            all.add(item, ("", ""));
        }
        Ok(all)
    }

    /// A list can have its `kind` after its `items`.
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Document, A::Error> {
        let (size, mut fields, mut items) = (Size::default(), Map::new(), None);
        while let Some(key) = size.next_key(&mut map)? {
            if key == "items" {
                items = Some(map.next_value::<Document>()?);
            } else if !size.is_too_large() {
                fields.insert(key, map.next_value_seed(&size)?);
            } else if ["apiVersion", "kind", "metadata"].contains(&key.as_str()) {
                fields.insert(key, map.next_value_seed(&Size::default())?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        let own = Document::of_object(fields.into(), &size);
        let types = own
            .manifests
            .keys()
            .chain(own.kept.iter().map(|(found, _)| found));
        let inherited = types.into_iter().find_map(|(api_version, kind)| {
            Some((api_version.as_str(), kind.strip_suffix("List")?))
        });
        Ok(match items.zip(inherited) {
            Some((items, inherited)) => {
                let mut all = Document::default();
                all.add(items, inherited);
                all
            }
            None => own,
        })
    }
}
