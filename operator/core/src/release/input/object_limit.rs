//! Stops the YAML parser in the middle of an object that is too long. It holds several copies of a
//! scalar before it shows that to anyone, so no visitor could do this in time.

use std::{cell::Cell, io};

const MAX_OBJECT_TEXT_MIB: usize = 32;

thread_local! {
    /// The parser has no way to hand a visitor any state.
    static READ_OF_OBJECT: Cell<usize> = const { Cell::new(0) };
}

/// A text that fails to be read once too much of it has passed since an object began.
pub struct ObjectLimit<'t>(&'t [u8]);

impl<'t> ObjectLimit<'t> {
    pub fn of(text: &'t str) -> Self {
        Self::begin_object();
        Self(text.as_bytes())
    }

    pub fn begin_object() {
        READ_OF_OBJECT.set(0);
    }

    /// Why reading has stopped, if it is for the limit. The parser says only "IO error".
    pub fn breach() -> Option<String> {
        (READ_OF_OBJECT.get() > MAX_OBJECT_TEXT_MIB << 20)
            .then(|| format!("one object is longer than the limit of {MAX_OBJECT_TEXT_MIB} MiB"))
    }
}

impl io::Read for ObjectLimit<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(breach) = Self::breach() {
            return Err(io::Error::other(breach));
        }
        let count = self.0.read(buffer)?;
        READ_OF_OBJECT.set(READ_OF_OBJECT.get() + count);
        Ok(count)
    }
}
