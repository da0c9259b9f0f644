//! The paths of a move, spelled as reports spell them.

use std::fmt;

use restow_fields::{Path, Schema, Step};

const MAX_STEPS: usize = 64;

/// A path in which `[]` stands for each item of a list, and `*` for each key of a map.
#[derive(Clone, Debug, PartialEq)]
pub struct MovePath(Vec<Part>);

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Field(String),
    EachItem,
    EachKey,
}

impl Part {
    fn matches(&self, step: &Step) -> bool {
        match self {
            Self::Field(name) => step.is_field(name),
            Self::EachItem => step.is_item(),
            Self::EachKey => !step.is_item(),
        }
    }

    fn is_wildcard(&self) -> bool {
        !matches!(self, Self::Field(_))
    }
}

impl MovePath {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.strip_suffix(".**").unwrap_or(text);
        let field = |name: &str| Part::Field(name.to_owned());
        // The keys of these have dots of their own.
        if let ["metadata", part @ ("labels" | "annotations"), key] =
            Vec::from_iter(text.splitn(3, '.'))[..]
        {
            return Ok(Self(vec![field("metadata"), field(part), field(key)]));
        }
        let mut parts = Vec::new();
        for word in text.split('.') {
            let name = word.trim_end_matches("[]");
            if name.is_empty() || name.contains(['[', ']']) {
                return Err("is not a path such as spec.rules[].name".to_owned());
            }
            parts.push(if name == "*" {
                Part::EachKey
            } else {
                field(name)
            });
            parts.extend(vec![Part::EachItem; (word.len() - name.len()) / 2]);
        }
        match &parts[0] {
            _ if parts.len() > MAX_STEPS => Err(format!("has more than {MAX_STEPS} steps")),
            Part::Field(name) if !["apiVersion", "kind", "metadata"].contains(&name.as_str()) => {
                Ok(Self(parts))
            }
            _ => Err("cannot move. Of the metadata, only a label or an annotation can".to_owned()),
        }
    }

    pub fn depth(&self) -> usize {
        self.0.len()
    }

    /// Whether the step at this depth of an object's path can be on the way to this one.
    pub fn passes(&self, depth: usize, step: &Step) -> bool {
        self.0.get(depth).is_some_and(|part| part.matches(step))
    }

    /// Whether one of the two lies at or below the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|pair| match pair {
            (Part::EachKey, part) | (part, Part::EachKey) => *part != Part::EachItem,
            (own, other) => own == other,
        })
    }

    /// Whether each `*` of this path has one in `source` to take its key from.
    pub fn can_follow(&self, source: &Self) -> bool {
        let keys = |path: &Self| path.0.iter().filter(|it| **it == Part::EachKey).count();
        keys(self) <= keys(source)
    }

    /// The place for the value that `source` has found at `found`. Items and keys carry over in
    /// their order, and a list that the source lacks gets its first item.
    pub fn place_for(&self, source: &Self, found: &[Step]) -> Path {
        let bound = source.0.iter().zip(found);
        let bound = bound
            .filter(|(part, _)| part.is_wildcard())
            .map(|(_, step)| step.clone());
        let (items, keys): (Vec<_>, Vec<_>) = bound.partition(Step::is_item);
        let (mut items, mut keys) = (items.into_iter(), keys.into_iter());
        let step = |part: &Part| match part {
            Part::Field(name) => Step::field(name),
            Part::EachItem => items.next().unwrap_or(Step::Index(0)),
            Part::EachKey => keys.next().unwrap_or(Step::field("*")),
        };
        self.0.iter().map(step).collect()
    }

    pub fn schema_in<'s>(&self, root: &'s Schema) -> Option<&'s Schema> {
        self.place_for(self, &[])
            .iter()
            .try_fold(root, Schema::child)
    }

    /// With these fields below it.
    pub fn extended(&self, fields: &[String]) -> Self {
        let more = fields.iter().cloned().map(Part::Field);
        Self(self.0.iter().cloned().chain(more).collect())
    }

    pub fn root() -> Self {
        Self(Vec::new())
    }

    /// The path of the schema that is spelled most like this one.
    pub fn nearest_in(&self, root: &Schema) -> Option<String> {
        let own = self.to_string();
        let last = |path: &str| path.rsplit('.').next().unwrap_or_default().to_lowercase();
        let distance = |path: &String| {
            strsim::damerau_levenshtein(path, &own)
                + 2 * strsim::damerau_levenshtein(&last(path), &last(&own))
        };
        root.places().into_keys().min_by_key(distance)
    }
}

impl fmt::Display for MovePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, part) in self.0.iter().enumerate() {
            let dot = if depth == 0 { "" } else { "." };
            match part {
                Part::Field(name) => write!(f, "{dot}{name}")?,
                Part::EachItem => f.write_str("[]")?,
                Part::EachKey => write!(f, "{dot}*")?,
            }
        }
        Ok(())
    }
}
