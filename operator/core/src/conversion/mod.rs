//! The user's word on where values belong in a release, and what that makes of an object.

mod checking;
mod draft;
mod expression;
mod mover;
mod owners;
mod path;
mod placing;
#[cfg(test)]
mod tests;
mod traced;

use std::rc::Rc;

use kube::core::Version as KubeVersion;
use restow_crds::IfSet;
use restow_fields::Schema;
use serde::Deserialize;
use serde_json::Value;

pub use self::{
    draft::draft,
    mover::{IsDefault, Mover, placeholders_in},
    owners::MovedOwners,
    traced::Traced,
};
use self::{expression::Expression, path::MovePath};
use crate::{
    model::{Resource, parse_version_name},
    release::{Definition, validation::NewRules},
};

const MAX_MOVES: usize = 1000;

/// One `Conversion` document, with its paths parsed and its expressions compiled.
pub struct Conversion {
    pub crd: String,
    /// Its file and line.
    pub place: String,
    from: String,
    to: String,
    moves: Vec<Move>,
}

struct Move {
    place: String,
    from: MovePath,
    /// `None` if the value is dropped.
    to: Option<MovePath>,
    value: Option<Expression>,
    if_set: Option<IfSet>,
}

/// All the Conversions of one CRD, with that CRD as the release has it.
pub struct Conversions {
    all: Vec<Rc<Conversion>>,
    pub released: Rc<Resource>,
    /// Of the target version.
    rules: Option<Rc<NewRules>>,
}

impl Conversion {
    /// `place` gives the file and line of the move with this index, or of the document.
    pub fn parse(
        mut document: Value,
        place: impl Fn(Option<usize>) -> String,
    ) -> Result<Self, String> {
        let invalid =
            |cause: String| format!("{}: the Conversion is not valid: {cause}", place(None));
        let listed = document
            .pointer_mut("/spec/moves")
            .filter(|it| it.is_array() || it.is_null());
        let listed = listed.map(|it| std::mem::replace(it, Value::Array(Vec::new())));
        let listed = listed
            .as_ref()
            .and_then(Value::as_array)
            .map_or(&[][..], Vec::as_slice);
        let given = restow_crds::Conversion::deserialize(&document);
        let given = given.map_err(|error| invalid(error.to_string()))?;
        if given.api_version != restow_crds::Conversion::API_VERSION {
            let wanted = restow_crds::Conversion::API_VERSION;
            return Err(invalid(format!("its apiVersion must be {wanted}")));
        }
        if listed.len() > MAX_MOVES {
            return Err(invalid(format!("it has more than {MAX_MOVES} moves")));
        }
        let [from, to] = [given.spec.from, given.spec.to].map(|name| {
            parse_version_name(&name).map_err(|cause| invalid(format!("{name:?} is {cause}")))
        });
        let moves = listed.iter().enumerate().map(|(index, given)| {
            let place = place(Some(index));
            Move::parse(given, &place).map_err(|cause| format!("{place}: {cause}"))
        });
        Ok(Self {
            crd: given.metadata.name,
            place: place(None),
            from: from?,
            to: to?,
            moves: moves.collect::<Result<_, _>>()?,
        })
    }

    /// The version in which these end.
    pub fn last_version<'c>(all: &[&'c Self]) -> Option<&'c str> {
        let goes_on = |name: &&str| {
            all.iter()
                .any(|it| it.from == *name && it.changes_version())
        };
        all.iter()
            .map(|it| it.to.as_str())
            .find(|name| !goes_on(name))
    }

    fn changes_version(&self) -> bool {
        self.from != self.to
    }
}

impl Move {
    fn parse(given: &Value, place: &str) -> Result<Self, String> {
        let given = restow_crds::Move::deserialize(given);
        let given = given.map_err(|error| format!("the move is not valid: {error}"))?;
        let path =
            |text: &String| MovePath::parse(text).map_err(|cause| format!("{text:.200} {cause}"));
        let (from, to) = (path(&given.from)?, given.to.as_ref().map(path).transpose()?);
        let has_more = to.is_some() || given.value.is_some() || given.if_set.is_some();
        match &to {
            _ if given.drop && has_more => Err("a move with drop takes no to, value or ifSet"),
            None if !given.drop => Err("a move needs to, or drop: true"),
            Some(to) if !to.can_follow(&from) => Err("to has more * than from has"),
            _ => Ok(()),
        }?;
        let value = given.value.as_deref().map(Expression::compile).transpose();
        Ok(Self {
            place: place.to_owned(),
            from,
            to,
            value: value.map_err(|cause| format!("the expression {cause}"))?,
            if_set: given.if_set,
        })
    }
}

impl Conversions {
    /// Fails with the file and line of what does not fit the release.
    pub fn new(all: Vec<Conversion>, released: &Definition) -> Result<Self, String> {
        let resource = released.crd().map_err(|error| error.to_string())?.resource;
        let conversions = Self {
            all: all.into_iter().map(Rc::new).collect(),
            rules: NewRules::all_of(released.schema(resource.best_target())).map(Rc::new),
            released: resource,
        };
        conversions.check_against_release()?;
        Ok(conversions)
    }

    /// The version that all of them lead to.
    pub fn target(&self) -> &str {
        self.released.best_target()
    }

    /// The version from which the most of them lead on.
    pub fn first_version(&self) -> &str {
        let starts = self.all.iter().map(|it| it.from.as_str());
        starts
            .max_by_key(|start| self.chain(start).len())
            .unwrap_or(self.target())
    }

    fn target_schema(&self) -> &Schema {
        self.released.schema(self.target())
    }

    /// Those that lead from this version to the target. Where none starts at a version, values keep
    /// their paths up to the next newer one.
    fn chain<'c>(&'c self, mut version: &'c str) -> Vec<&'c Rc<Conversion>> {
        let age = |name: &str| KubeVersion::parse(name).generation();
        let (mut chain, mut left) = (Vec::new(), Vec::from_iter(&self.all));
        loop {
            chain.extend(left.extract_if(.., |it| it.from == version && it.to == version));
            if version == self.target() {
                return chain;
            }
            if let Some(index) = left.iter().position(|it| it.from == version) {
                version = &left[index].to;
                chain.push(left.remove(index));
                continue;
            }
            let starts = left.iter().map(|it| it.from.as_str());
            let newer = starts.filter(|start| age(start) > age(version));
            let on_the_way = newer.filter(|start| age(start) < age(self.target()));
            version = on_the_way
                .min_by_key(|start| age(start))
                .unwrap_or(self.target());
        }
    }

    /// Whether an object of this version passes a Conversion to another.
    pub fn leave(&self, version: &str) -> bool {
        self.chain(version).iter().any(|it| it.changes_version())
    }

    pub fn have_moves_from(&self, version: &str) -> bool {
        self.chain(version).iter().any(|it| !it.moves.is_empty())
    }

    /// Whether a client of this version of the release would miss the moved values, or write them
    /// in their old places.
    pub fn outdate(&self, version: &str) -> bool {
        let has = |path: &MovePath| path.schema_in(self.released.schema(version)).is_some();
        let chain = self.chain(version);
        let mut moves = chain.iter().flat_map(|it| &it.moves);
        version != self.target()
            && (self.leave(version)
                || moves.any(|it| has(&it.from) && it.to.as_ref().is_some_and(|to| !has(to))))
    }

    /// A path that moves from this version, and whose last field this text names.
    pub fn named_in(&self, version: &str, text: &str) -> Option<String> {
        let chain = self.chain(version);
        let mut paths = chain
            .iter()
            .flat_map(|it| &it.moves)
            .map(|it| it.from.to_string());
        paths.find(|path| {
            let mut names = path.rsplit(['.', '[', ']', '*']);
            let last = names.find(|name| !name.is_empty()).unwrap_or_default();
            text.split(|c: char| !c.is_alphanumeric())
                .any(|word| word == last)
        })
    }

    /// Each path that a move takes from or gives to, as `--allow-loss` would name all below it.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        let moves = self.all.iter().flat_map(|it| &it.moves);
        let paths = moves.flat_map(|it| it.to.iter().chain([&it.from]));
        paths.flat_map(|path| {
            let text = path.to_string();
            let parents = text
                .match_indices('.')
                .skip(1)
                .map(|(end, _)| text[..end].to_owned());
            Vec::from_iter(parents.chain([format!("{text}.**")]))
        })
    }
}
