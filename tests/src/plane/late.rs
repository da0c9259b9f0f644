//! A second API server on the same etcd, which can be kept from hearing of changes to CRDs.

use std::{
    fs,
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use super::{Api, ControlPlane, Setup, servers::Server};
use crate::until;

/// The server opens one connection to etcd for each resource, and keys cross it as plain text.
const CRD_KEYS: &[u8] = b"/registry/apiextensions.k8s.io/";

pub struct LateServer {
    server: Server,
    is_deaf: Arc<AtomicBool>,
}

impl LateServer {
    pub fn beside(plane: &ControlPlane) -> Self {
        let (folder, is_deaf) = (plane.scratch(), Arc::new(AtomicBool::new(false)));
        for file in ["tokens.csv", "audit.json"] {
            fs::copy(plane.folder.path().join(file), folder.join(file)).unwrap();
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (etcd, deaf) = (plane.etcd.0.url.replace("http://", ""), is_deaf.clone());
        thread::spawn(move || {
            for server in listener.incoming().flatten() {
                let _ = TcpStream::connect(&etcd).map(|etcd| relay(server, etcd, deaf.clone()));
            }
        });
        Self {
            server: Server::api_server(&folder, &url, &plane.secret, &Setup::default()).unwrap(),
            is_deaf,
        }
    }

    /// An administrator.
    pub fn api(&self) -> &Api {
        &self.server.api
    }

    pub fn set_deaf(&self, is_deaf: bool) {
        self.is_deaf.store(is_deaf, Relaxed);
    }
}

fn relay(server: TcpStream, etcd: TcpStream, is_deaf: Arc<AtomicBool>) {
    let (server, etcd, carries_crds) = (
        Arc::new(server),
        Arc::new(etcd),
        Arc::new(AtomicBool::new(false)),
    );
    let seen = carries_crds.clone();
    copy(server.clone(), etcd.clone(), move |bytes| {
        seen.fetch_or(
            bytes
                .windows(CRD_KEYS.len())
                .any(|window| window == CRD_KEYS),
            Relaxed,
        );
    });
    copy(etcd, server, move |_| {
        until(|| !(carries_crds.load(Relaxed) && is_deaf.load(Relaxed)))
    });
}

fn copy(from: Arc<TcpStream>, to: Arc<TcpStream>, before_each: impl Fn(&[u8]) + Send + 'static) {
    thread::spawn(move || {
        let (mut buffer, _) = (vec![0; 1 << 16], to.set_nodelay(true));
        while let Ok(length @ 1..) = (&*from).read(&mut buffer) {
            before_each(&buffer[..length]);
            if (&*to).write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
