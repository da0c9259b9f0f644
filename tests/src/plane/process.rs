//! Child processes that end with their owner, even if that is killed.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};

pub struct Process {
    child: Child,
    /// Kills the child if its standard input closes without a line. `None` once the child is
    /// reaped.
    watchdog: Option<Child>,
    log: PathBuf,
}

impl Process {
    /// Standard error is appended to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> io::Result<Self> {
        let child = command
            .stderr(File::options().create(true).append(true).open(log)?)
            .spawn()?;
        let mut watchdog = Command::new("sh");
        watchdog.args([
            "-c",
            r#"read -r _ || kill -9 "$0""#,
            &child.id().to_string(),
        ]);
        // In a group of its own, Ctrl-C does not reach it.
        watchdog
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0);
        Ok(Self {
            child,
            watchdog: Some(watchdog.spawn()?),
            log: log.to_owned(),
        })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        assert!(
            self.watchdog.is_some(),
            "the process has ended: {}",
            self.log()
        );
        kill_process(Pid::from_child(&self.child), signal).expect("a signal to a child");
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().ok()??;
        if let Some(mut watchdog) = self.watchdog.take() {
            let _ = watchdog.stdin.take().map(|mut stdin| writeln!(stdin));
            let _ = watchdog.wait();
        }
        Some(status)
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        self.wait();
    }

    /// With no deadline.
    pub fn wait(&mut self) {
        let _ = self.child.wait();
        self.exit_status();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn a_child_ends_when_its_owner_is_gone() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut process = Process::spawn(Command::new("sleep").arg("60"), log.path()).unwrap();
        // This is all that the watchdog sees of its owner's death.
        drop(process.watchdog.as_mut().unwrap().stdin.take());
        assert_eq!(process.child.wait().unwrap().signal(), Some(9));
    }
}
