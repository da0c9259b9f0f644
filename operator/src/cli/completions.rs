//! Completion of commands and flags, for shells and for kubectl.

use std::ffi::OsString;

use clap::CommandFactory;
use clap_complete::Shell;

use super::args::Cli;

pub fn script(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "restow", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// kubectl passes a plugin's words so far, and reads one candidate a line, then a directive.
pub fn for_kubectl(words: &[OsString]) -> String {
    let (root, last) = (
        Cli::command(),
        words
            .last()
            .and_then(|word| word.to_str())
            .unwrap_or_default(),
    );
    let candidates: Vec<_> = match words {
        [] | [_] => root
            .get_subcommands()
            .map(|command| command.get_name().to_owned())
            .collect(),
        [command, ..] => {
            let arguments = root
                .find_subcommand(command)
                .into_iter()
                .flat_map(|command| command.get_arguments());
            arguments
                .filter_map(|flag| flag.get_long())
                .map(|flag| format!("--{flag}"))
                .collect()
        }
    };
    // 0 lets the shell offer files where nothing matches.
    let wanted = candidates
        .into_iter()
        .filter(|word| word.starts_with(last) && (words.len() < 2 || !last.is_empty()));
    Vec::from_iter(wanted.chain([":0".to_owned()])).join("\n")
}
