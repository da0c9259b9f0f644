//! Reads and replaces a user's tokens in the kubeconfig that has them.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::FileExt,
    path::PathBuf,
    thread::sleep,
    time::Duration,
};

use restow_core::release::input::yaml_options;
use serde_json::{Value, json};

use super::{REFRESH_TOKEN, Settings};
use crate::cluster::transport::kubeconfig_file;

const LOCK_TRIES: usize = 40;
const LOCK_PAUSE: Duration = Duration::from_millis(50);

/// The place in a kubeconfig file where a user's tokens are kept.
#[derive(Clone)]
pub struct SavedUser {
    pub file: PathBuf,
    pub name: String,
}

impl SavedUser {
    /// Fails unless new tokens can be saved. Other runs of restow wait until the file is closed.
    pub fn open_to_refresh(&self) -> Result<(File, Settings), String> {
        let file = self.open().map_err(|error| self.cannot_save(&error))?;
        // Not every file system has locks.
        let _ = file.lock();
        let bytes = fs::read(&self.file).map_err(|error| self.cannot_save(&error))?;
        let kubeconfig = kubeconfig_file::parse(&bytes, &self.file)?;
        let mut users = kubeconfig.auth_infos.into_iter();
        let user = users.find(|named| named.name == self.name);
        let provider = user.and_then(|named| named.auth_info?.auth_provider);
        let provider = provider.ok_or("the kubeconfig no longer has the user")?;
        let text = fs::read_to_string(&self.file).and_then(|text| parse(&text));
        text.map_err(|error| self.cannot_save(&error))?;
        Ok((file, provider.config))
    }

    /// Gives the tokens, by their keys, to each user in the file that has the spent one.
    pub fn save(&self, spent: &str, tokens: &[(&str, &str)]) -> Result<(), String> {
        let lock = self.lock_as_kubectl();
        let saved = fs::read_to_string(&self.file)
            .and_then(|old| overwrite(&self.open()?, &with_tokens(&old, spent, tokens)?));
        if let Some(lock) = lock {
            let _ = fs::remove_file(lock);
        }
        saved.map_err(|error| self.cannot_save(&error))
    }

    fn open(&self) -> io::Result<File> {
        if !fs::metadata(&self.file)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        File::options().write(true).open(&self.file)
    }

    /// kubectl fails at once if it meets this lock, so it is held for the write alone. A lock that
    /// was left behind must not cost the only valid token.
    fn lock_as_kubectl(&self) -> Option<PathBuf> {
        let path = self.file.with_added_extension("lock");
        for _ in 0..LOCK_TRIES {
            match File::create_new(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => sleep(LOCK_PAUSE),
                created => return created.ok().map(|_| path),
            }
        }
        None
    }

    fn cannot_save(&self, error: &io::Error) -> String {
        let file = self.file.display();
        format!("new tokens cannot be saved in {file}: {error}")
    }
}

/// In place, which keeps links, mounts and the mode. The file grows by empty lines first, so that
/// a full disk leaves it whole.
fn overwrite(mut file: &File, text: &str) -> io::Result<()> {
    let (old, new) = (file.metadata()?.len(), text.len() as u64);
    file.write_all_at(&vec![b'\n'; new.saturating_sub(old) as usize], old)?;
    let padding = "\n".repeat(old.saturating_sub(new) as usize);
    file.write_all((text.to_owned() + &padding).as_bytes())?;
    file.set_len(new)?;
    file.sync_all()
}

/// The parser's own message can quote a token.
fn parse(text: &str) -> io::Result<Vec<Value>> {
    serde_saphyr::from_multiple_with_options(text, yaml_options())
        .map_err(|_| io::Error::other("it does not parse"))
}

/// Keeps comments and layout where each new token can take the place of an old one in the text.
fn with_tokens(text: &str, spent: &str, tokens: &[(&str, &str)]) -> io::Result<String> {
    let (mut documents, mut edited) = (parse(text)?, text.to_owned());
    let holders = documents
        .iter_mut()
        .filter_map(|document| document.get_mut("users")?.as_array_mut())
        .flatten()
        .filter_map(|named| named.pointer_mut("/user/auth-provider/config"))
        .filter(|settings| settings[REFRESH_TOKEN] == spent);
    for settings in holders {
        for (key, new) in tokens {
            if let Some(old) = settings[key].as_str().filter(|old| !old.is_empty()) {
                edited = edited.replace(old, new);
            }
            settings[key] = json!(new);
        }
    }
    if parse(&edited).is_ok_and(|parsed| parsed == documents) {
        return Ok(edited);
    }
    serde_saphyr::to_string_multiple(&documents).map_err(|_| ErrorKind::InvalidData.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_tokens_change_also_where_their_text_stands_elsewhere() {
        let file = |name: &str, token: &str| {
            format!(
                "# mine\nusers:\n- name: '{name}'\n  user:\n    auth-provider:\n      config: \
                 {{refresh-token: {token}}}\n- name: 'on'\n"
            )
        };
        let saved = |name| with_tokens(&file(name, "old"), "old", &[(REFRESH_TOKEN, "new")]);

        assert_eq!(saved("me").unwrap(), file("me", "new"));
        assert_eq!(
            parse(&saved("bold").unwrap()).unwrap(),
            parse(&file("bold", "new")).unwrap()
        );
    }
}
