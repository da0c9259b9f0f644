//! The name of an object, together with its kind.

use std::{fmt, rc::Rc};

use restow_core::model::ObjectName;

use crate::cluster::Listable;

/// An object of any kind.
#[derive(Clone)]
pub struct AnyObject {
    pub kind: Rc<Listable>,
    pub name: ObjectName,
}

impl fmt::Display for AnyObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name, self.name)
    }
}
