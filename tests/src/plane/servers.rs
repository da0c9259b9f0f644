//! Starts etcd and kube-apiserver on loopback.

use std::{
    fs,
    net::TcpListener,
    path::Path,
    process::{Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};

use super::{Api, Process, Setup, assets, identity::IDENTITY};

/// Below the range that the kernel hands out, so that no connection takes it while a server starts
/// or restarts. None is given twice, since the first server may not be listening yet.
pub fn free_port() -> u16 {
    static GIVEN: std::sync::Mutex<Vec<u16>> = std::sync::Mutex::new(Vec::new());
    let mut given = GIVEN.lock().unwrap();
    let mut ports = std::iter::repeat_with(|| rand::random_range(10_000..32_000));
    let port = ports
        .find(|port| !given.contains(port) && TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .expect("an endless iterator");
    given.push(port);
    port
}

pub struct Server {
    command: Command,
    process: Process,
    pub api: Api,
    health: &'static str,
    log: std::path::PathBuf,
}

impl Server {
    fn start(
        programs: &Path,
        program: &str,
        flags: &[String],
        folder: &Path,
        api: Api,
        health: &'static str,
    ) -> Result<Self> {
        let mut command = Command::new(programs.join(program));
        // etcd reads its flags from the environment too, and the API server would use a proxy named
        // there.
        command.env_clear().env("ETCD_UNSUPPORTED_ARCH", "arm64");
        command
            .args(flags)
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        let log = folder.join(format!("{program}.log"));
        let mut server = Self {
            process: Process::spawn(&mut command, &log)?,
            command,
            api,
            health,
            log,
        };
        server.wait_until_healthy()?;
        Ok(server)
    }

    pub fn etcd(folder: &Path) -> Result<Self> {
        let [client, peer] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let flags = [
            format!("--listen-client-urls={client}"),
            format!("--advertise-client-urls={client}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
            "--data-dir=etcd".to_owned(),
        ];
        Self::start(
            &assets::servers()?,
            "etcd",
            &flags,
            folder,
            Api::new(client, ""),
            "/health",
        )
    }

    /// Expects `tokens.csv` and `audit.json` in the folder.
    pub fn api_server(folder: &Path, etcd: &str, token: &str, setup: &Setup) -> Result<Self> {
        fs::write(folder.join("tls.crt"), &IDENTITY.certificate)?;
        fs::write(folder.join("tls.key"), &IDENTITY.key)?;
        fs::write(folder.join("tls.pub"), &IDENTITY.public_key)?;
        let port = free_port();
        let fixed = [
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--cert-dir=.",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--service-account-key-file=tls.pub",
            "--service-account-signing-key-file=tls.key",
            "--service-account-issuer=restow-tests",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--audit-policy-file=audit.json",
            "--audit-log-path=audit.log",
            "--audit-log-maxsize=10000",
        ];
        let mut flags = vec![
            format!("--secure-port={port}"),
            format!("--etcd-servers={etcd}"),
        ];
        flags.extend(
            fixed
                .iter()
                .chain(setup.flags)
                .map(|flag| (*flag).to_owned()),
        );
        Self::start(
            &setup
                .kubernetes
                .map_or_else(assets::servers, assets::servers_of)?,
            "kube-apiserver",
            &flags,
            folder,
            Api::new(format!("https://127.0.0.1:{port}"), token),
            "/readyz",
        )
    }

    /// Kills it, and starts it again on the same port.
    pub fn restart(&mut self) -> Result<()> {
        self.process.kill();
        self.process = Process::spawn(&mut self.command, &self.log)?;
        self.wait_until_healthy()
    }

    /// Starts the usual version of the program in its place.
    pub fn upgrade(&mut self) -> Result<()> {
        let name = Path::new(self.command.get_program())
            .file_name()
            .unwrap_or_default();
        let mut command = Command::new(assets::servers()?.join(name));
        command
            .env_clear()
            .args(self.command.get_args())
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        command.current_dir(self.log.parent().unwrap_or(&self.log));
        self.command = command;
        self.restart()
    }

    /// An API server that cannot decrypt some Secret serves, and is never ready.
    pub fn restart_even_if_unready(&mut self) -> Result<()> {
        let usual = std::mem::replace(&mut self.health, "/livez");
        let restarted = self.restart();
        self.health = usual;
        restarted
    }

    fn wait_until_healthy(&mut self) -> Result<()> {
        let started = Instant::now();
        while !self.api.exchange("GET", self.health, &[], "").is_ok() {
            if self.process.exit_status().is_some() || started.elapsed() > Duration::from_secs(120)
            {
                let log = self.process.log();
                let tail = &log[log.floor_char_boundary(log.len().saturating_sub(2000))..];
                bail!(
                    "{} did not start. Its log ends:\n{tail}",
                    self.command.get_program().display()
                );
            }
            sleep(Duration::from_millis(100));
        }
        Ok(())
    }
}
