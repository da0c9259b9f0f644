//! Runs the `restow` binary as a user of its own.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
};

use serde_json::{Value, json};

use crate::{ControlPlane, Process, Proxy, Request, User, assets, eventually};

pub struct Restow {
    plane: Arc<ControlPlane>,
    pub user: User,
    /// The working directory and home of its commands. Holds `kubeconfig`, and `bin` with `restow`
    /// in it.
    pub folder: PathBuf,
}

pub struct Running {
    pub process: Process,
    stdout: PathBuf,
}

#[derive(Debug)]
#[must_use]
pub struct Outcome {
    /// -1 if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Restow {
    pub fn new(binary: &Path, plane: &Arc<ControlPlane>, user: User) -> Self {
        let folder = plane.scratch();
        fs::create_dir(folder.join("bin")).unwrap();
        std::os::unix::fs::symlink(binary, folder.join("bin/restow")).unwrap();
        let restow = Self {
            plane: plane.clone(),
            user,
            folder,
        };
        restow.connect_to(&plane.api.url);
        restow
    }

    /// Writes the kubeconfig.
    pub fn connect_to(&self, server: &str) {
        ControlPlane::write_kubeconfig(
            &self.folder.join("kubeconfig"),
            server,
            json!({"token": self.user.token}),
        );
    }

    pub fn via(self, proxy: &Proxy) -> Self {
        self.connect_to(&proxy.url);
        self
    }

    /// Its scripts also find the programs in this folder, and the checkout as `repository`.
    pub fn with_tools(self, folder: &Path) -> Self {
        for program in ["helm", "helm3", "prometheus", "promtool"] {
            std::os::unix::fs::symlink(folder.join(program), self.folder.join("bin").join(program))
                .unwrap();
        }
        std::os::unix::fs::symlink(crate::repository(), self.folder.join("repository")).unwrap();
        self
    }

    /// Starts a shell script that finds `restow` and `kubectl`, and knows no other cluster.
    pub fn spawn_script(&self, script: &str) -> Running {
        let path = [self.folder.join("bin"), assets::servers().unwrap()];
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::join_paths(path.into_iter().chain(std::env::split_paths(&inherited)))
            .unwrap();
        let output = self
            .folder
            .join(format!("output-{}", self.plane.next_number()));
        let stdout = output.with_extension("out");
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .current_dir(&self.folder)
            .env_clear()
            .env("PATH", path);
        command
            .env("HOME", &self.folder)
            .env("KUBECONFIG", self.folder.join("kubeconfig"));
        command
            .stdin(Stdio::null())
            .stdout(File::create(&stdout).unwrap());
        Running {
            process: Process::spawn(&mut command, &output.with_extension("err")).unwrap(),
            stdout,
        }
    }

    /// The arguments are read by a shell.
    pub fn spawn(&self, arguments: &str) -> Running {
        self.spawn_script(&format!("exec restow {arguments}"))
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Outcome {
        self.spawn(arguments).wait()
    }

    #[track_caller]
    pub fn script(&self, script: &str) -> Outcome {
        self.spawn_script(script).wait()
    }

    /// Puts a file in the working directory.
    pub fn write(&self, name: &str, content: impl ToString) {
        let path = self.folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content.to_string()).unwrap();
    }

    /// From the audit log.
    pub fn requests(&self) -> Vec<Request> {
        self.plane.requests(&self.user)
    }

    pub fn count(&self, counts: impl Fn(&Request) -> bool) -> usize {
        self.requests()
            .iter()
            .filter(|request| counts(request))
            .count()
    }
}

impl Running {
    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        let (status, _) = eventually(
            || (self.process.exit_status(), self.process.log()),
            |(end, _)| end.is_some(),
        );
        let code = status.and_then(|status| status.code()).unwrap_or(-1);
        Outcome {
            code,
            stdout: fs::read_to_string(&self.stdout).unwrap(),
            stderr: self.process.log(),
        }
    }
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        let compact = || {
            serde_json::from_str(&self.stdout)
                .map_or(self.stdout.clone(), |json: Value| json.to_string())
        };
        assert_eq!(
            self.code,
            code,
            "the exit code, after:\n{}\n{}",
            compact(),
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON in {self:?}"))
    }

    /// What the JSON output says of the first CRD.
    #[track_caller]
    pub fn report(&self) -> Value {
        self.json()["crds"][0].take()
    }

    #[track_caller]
    pub fn done(self) -> Value {
        self.exits(0).report()
    }

    /// The first cause with this reason, in any of the report's lists.
    #[track_caller]
    pub fn cause(&self, reason: &str) -> Value {
        let report = self.report();
        let lists = ["problems", "blockers", "notChecked", "notices"];
        let mut causes = lists
            .into_iter()
            .filter_map(|list| report[list].as_array())
            .flatten();
        causes
            .find(|cause| cause["reason"] == reason)
            .unwrap_or_else(|| panic!("no {reason} in {report}"))
            .clone()
    }

    #[track_caller]
    pub fn blocked_by(self, reason: &str) -> Value {
        self.exits(1).cause(reason)
    }

    /// The one line that says why restow could not run.
    #[track_caller]
    pub fn could_not_run(self) -> String {
        let stderr = self.exits(2).stderr;
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
        stderr
    }
}

/// The items of a JSON list of strings.
pub fn strings(list: &Value) -> Vec<&str> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .collect()
}
