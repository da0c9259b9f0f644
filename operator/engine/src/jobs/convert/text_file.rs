//! Reads a file as text, and writes it back as it was encoded.

use std::{
    fs,
    io::{self, Read, Write},
    path::Path,
};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use tempfile::NamedTempFile;

const MAX_FILE_MIB: u64 = 128;

pub struct TextFile {
    pub text: String,
    pub bytes: Vec<u8>,
    is_valid: bool,
}

impl TextFile {
    pub fn read(source: impl Read) -> io::Result<Self> {
        let mut bytes = Vec::new();
        if source
            .take((MAX_FILE_MIB << 20) + 1)
            .read_to_end(&mut bytes)? as u64
            > MAX_FILE_MIB << 20
        {
            return Err(io::Error::other(format!(
                "it is larger than the limit of {MAX_FILE_MIB} MiB"
            )));
        }
        let (text, _, has_errors) = UTF_8.decode(&bytes);
        Ok(Self {
            text: text.into_owned(),
            is_valid: !has_errors,
            bytes,
        })
    }

    pub(super) fn first_invalid_line(&self) -> Option<usize> {
        let line = self
            .text
            .lines()
            .position(|line| line.contains(char::REPLACEMENT_CHARACTER));
        line.filter(|_| !self.is_valid).map(|index| index + 1)
    }

    /// With this file's byte-order mark. The library encodes no UTF-16.
    pub fn encoded(&self, text: &str) -> Vec<u8> {
        let (encoding, mark) = Encoding::for_bom(&self.bytes).unwrap_or((UTF_8, 0));
        let mut bytes = self.bytes[..mark].to_vec();
        match encoding {
            _ if encoding == UTF_16LE => {
                bytes.extend(text.encode_utf16().flat_map(u16::to_le_bytes))
            }
            _ if encoding == UTF_16BE => {
                bytes.extend(text.encode_utf16().flat_map(u16::to_be_bytes))
            }
            _ => bytes.extend(text.bytes()),
        }
        bytes
    }

    /// The file has all of the old text or all of the new, whenever restow is killed.
    pub fn replace(&self, path: &Path, text: &str) -> io::Result<()> {
        let path = fs::canonicalize(path)?;
        let mut new = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        new.write_all(&self.encoded(text))?;
        new.as_file()
            .set_permissions(fs::metadata(&path)?.permissions())?;
        if fs::read(&path)? != self.bytes {
            return Err(io::Error::other("someone else has changed it meanwhile"));
        }
        new.persist(&path)?;
        Ok(())
    }
}
