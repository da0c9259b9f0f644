//! A throwaway etcd and kube-apiserver.

mod api;
pub mod assets;
mod audit;
mod etcd;
pub(crate) mod identity;
mod late;
mod process;
mod servers;

use std::{
    fs,
    ops::Deref,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::Result;
pub use api::{Api, Reply};
pub use audit::Request;
pub use late::LateServer;
pub use process::Process;
use serde_json::{Value, json};
pub use servers::free_port;
use tempfile::TempDir;

use self::{audit::AUDITED, etcd::Etcd, identity::IDENTITY, servers::Server};
use crate::until;

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const USERS: usize = 2000;

#[derive(Default)]
pub struct Setup<'a> {
    /// For kube-apiserver.
    pub flags: &'a [&'a str],
    /// Leaves request bodies out of the audit log, which costs the server less.
    pub light_audit: bool,
    /// Another version of kube-apiserver to start with. It needs a conda client.
    pub kubernetes: Option<&'a str>,
}

pub struct ControlPlane {
    /// An administrator whose requests are not audited.
    pub api: Api,
    pub etcd: Etcd,
    api_server: Mutex<Server>,
    etcd_server: Mutex<Server>,
    /// Tokens start with it, so that other users of the machine cannot guess them.
    secret: String,
    counter: AtomicUsize,
    folder: TempDir,
}

/// Someone whose requests are audited.
#[derive(Clone)]
pub struct User {
    pub name: String,
    pub token: String,
}

/// A control plane that no other scenario uses meanwhile.
pub struct Exclusive {
    _turn: MutexGuard<'static, ()>,
    plane: Arc<ControlPlane>,
}

impl Deref for Exclusive {
    type Target = Arc<ControlPlane>;

    fn deref(&self) -> &Self::Target {
        &self.plane
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ControlPlane {
    pub fn start(setup: Setup) -> Result<Arc<Self>> {
        let folder = tempfile::Builder::new().prefix("restow-").tempdir()?;
        let secret = format!("{:x}", rand::random::<u128>());
        let mut tokens = format!("{secret},admin,admin,system:masters\n");
        for number in 0..USERS {
            tokens += &format!(
                "{secret}-migrator-{number},migrator-{number},m{number},\"{AUDITED},migrators\"\n"
            );
            tokens += &format!("{secret}-guest-{number},guest-{number},g{number},{AUDITED}\n");
        }
        fs::write(folder.path().join("tokens.csv"), tokens)?;
        fs::write(
            folder.path().join("audit.json"),
            audit::policy(!setup.light_audit).to_string(),
        )?;
        let etcd_server = Server::etcd(folder.path())?;
        let api_server = Server::api_server(folder.path(), &etcd_server.api.url, &secret, &setup)?;
        let api = api_server.api.clone();
        let plane = Self {
            api,
            etcd: Etcd(etcd_server.api.clone()),
            api_server: Mutex::new(api_server),
            etcd_server: Mutex::new(etcd_server),
            secret,
            counter: AtomicUsize::new(0),
            folder,
        };
        // Unlike system:masters, this leaves them subject to Priority and Fairness.
        plane.bind("cluster-admin", "Group", "migrators");
        plane.wait_for_rbac();
        Ok(Arc::new(plane))
    }

    /// It lives while any scenario holds it, so the last one to finish ends it.
    fn reuse(slot: &Mutex<Weak<Self>>) -> Arc<Self> {
        let mut slot = locked(slot);
        let plane = slot
            .upgrade()
            .unwrap_or_else(|| Self::start(Setup::default()).unwrap_or_else(|e| panic!("{e:#}")));
        *slot = Arc::downgrade(&plane);
        plane
    }

    /// For scenarios that touch only their own kinds.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<ControlPlane>> = Mutex::new(Weak::new());
        Self::reuse(&SHARED)
    }

    /// For scenarios that look at every CRD, or run the operator.
    pub fn exclusive() -> Exclusive {
        static EXCLUSIVE: Mutex<Weak<ControlPlane>> = Mutex::new(Weak::new());
        static TURN: Mutex<()> = Mutex::new(());
        let plane = Self::reuse(&EXCLUSIVE);
        let turn = locked(&TURN);
        plane.etcd.erase("/registry/restow.dev/");
        Exclusive { _turn: turn, plane }
    }

    /// A number that nobody else gets.
    pub fn next_number(&self) -> usize {
        self.counter.fetch_add(1, Ordering::Relaxed)
    }

    fn user(&self, role: &str) -> User {
        let name = format!("{role}-{}", self.next_number() % USERS);
        User {
            token: format!("{}-{name}", self.secret),
            name,
        }
    }

    /// A new user who may do anything.
    pub fn migrator(&self) -> User {
        self.user("migrator")
    }

    /// A new user who may do nothing.
    pub fn guest(&self) -> User {
        self.user("guest")
    }

    /// A service account that exists, with a token of the kind that a pod gets.
    pub fn service_account(&self, namespace: &str, name: &str) -> User {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let token = self.api.post(&path, &json!({"spec": {}})).ok()["status"]["token"].take();
        User {
            name: format!("system:serviceaccount:{namespace}:{name}"),
            token: token.as_str().unwrap().to_owned(),
        }
    }

    /// Gives the user these RBAC rules, and returns once the last one is in force.
    pub fn grant(&self, user: &User, rules: &[Value]) {
        self.bind(&user.name, "User", &user.name);
        let role = json!({
            "apiVersion": RBAC,
            "kind": "ClusterRole",
            "metadata": {"name": user.name},
            "rules": rules,
        });
        self.api.put(&role).ok();
        let (api, last) = (
            Api::new(self.api.url.clone(), &user.token),
            &rules[rules.len() - 1],
        );
        let review = json!({"spec": {"namespace": "default"}});
        until(|| {
            let granted = api
                .post(
                    "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
                    &review,
                )
                .ok();
            granted["status"]["resourceRules"]
                .as_array()
                .is_some_and(|rules| rules.contains(last))
        });
    }

    fn bind(&self, role: &str, kind: &str, name: &str) {
        let binding = json!({
            "apiVersion": RBAC,
            "kind": "ClusterRoleBinding",
            "metadata": {"name": name},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": kind, "name": name}],
        });
        self.api.put(&binding).ok();
    }

    pub fn requests(&self, user: &User) -> Vec<Request> {
        audit::requests(
            &fs::read_to_string(self.folder.path().join("audit.log")).unwrap_or_default(),
            &user.name,
        )
    }

    /// A new empty folder that goes with the control plane.
    pub fn scratch(&self) -> PathBuf {
        let folder = self
            .folder
            .path()
            .join(format!("scratch-{}", self.next_number()));
        fs::create_dir(&folder).expect("a scratch folder");
        folder
    }

    pub fn write_kubeconfig(path: &Path, server: &str, user: Value) {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{
                "name": "test",
                "cluster": {"server": server, "certificate-authority-data": IDENTITY.ca_bundle()},
            }],
            "users": [{"name": "test", "user": user}],
        });
        fs::write(path, config.to_string()).expect("a kubeconfig");
    }

    pub fn create_namespace(&self, name: &str) {
        self.api
            .put(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
            .ok();
    }

    /// Runs one of Kubernetes' own controllers until the process is dropped. Only conda's package
    /// has them.
    pub fn controller(&self, name: &str) -> Process {
        let folder = self.scratch();
        Self::write_kubeconfig(
            &folder.join("kubeconfig"),
            &self.api.url,
            json!({"token": self.secret}),
        );
        let mut command = Command::new(assets::servers().unwrap().join("kube-controller-manager"));
        command
            .env_clear()
            .current_dir(&folder)
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        command.args([
            "--kubeconfig=kubeconfig",
            &format!("--controllers={name}"),
            "--secure-port=0",
            "--leader-elect=false",
        ]);
        Process::spawn(&mut command, &folder.join("log")).expect("kube-controller-manager")
    }

    /// The minor version of Kubernetes.
    pub fn minor(&self) -> u32 {
        let version = self.api.get("/version").ok();
        version["gitVersion"]
            .as_str()
            .and_then(|text| text.split('.').nth(1)?.parse().ok())
            .expect("a version")
    }

    pub fn restart_api_server(&self) {
        locked(&self.api_server).restart().unwrap();
    }

    pub fn restart_api_server_even_if_unready(&self) {
        locked(&self.api_server).restart_even_if_unready().unwrap();
        self.wait_for_rbac();
    }

    /// To the version that the other scenarios run, on the same etcd.
    pub fn upgrade_api_server(&self) {
        locked(&self.api_server).upgrade().unwrap();
    }

    fn wait_for_rbac(&self) {
        let migrator = Api::new(self.api.url.clone(), &self.migrator().token);
        until(|| migrator.get("/api/v1/namespaces/default").is_ok());
    }

    pub fn restart_etcd(&self) {
        locked(&self.etcd_server).restart().unwrap();
    }
}
