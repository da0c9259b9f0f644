//! A KMS plugin of both versions, on a socket in a folder of its own. It only puts the name of its
//! key before each data key, so that etcd shows which key a row is under.
//!
//! It speaks just enough HTTP/2 by itself. The client of KMS v1 sends the socket's path as its
//! `:authority`, which the h2 crate refuses.

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
    os::unix::net::{UnixListener, UnixStream},
    sync::{Arc, Mutex},
    thread,
};

use serde_json::{Value, json};
use tempfile::TempDir;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;
const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

pub struct KmsPlugin {
    keys: Arc<Mutex<Keys>>,
    folder: TempDir,
}

struct Keys {
    announced: String,
    encrypting: String,
}

impl KmsPlugin {
    pub fn start(key: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let listener = UnixListener::bind(folder.path().join("kms")).unwrap();
        let keys = Arc::new(Mutex::new(Keys {
            announced: key.to_owned(),
            encrypting: key.to_owned(),
        }));
        let shared = keys.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let keys = shared.clone();
                thread::spawn(move || serve(&socket, &keys));
            }
        });
        Self { keys, folder }
    }

    /// For an EncryptionConfiguration. `version` is `v1` or `v2`.
    pub fn provider(&self, version: &str) -> Value {
        let endpoint = format!("unix://{}", self.folder.path().join("kms").display());
        json!({"kms": {"apiVersion": version, "name": "mock", "endpoint": endpoint}})
    }

    pub fn rotate_to(&self, key: &str) {
        self.announce(key);
        self.keys.lock().unwrap().encrypting = key.to_owned();
    }

    /// Its status names this key, while it still encrypts with the other.
    pub fn announce(&self, key: &str) {
        self.keys.lock().unwrap().announced = key.to_owned();
    }

    /// What a row under this key has in it.
    pub fn mark(key: &str) -> String {
        format!("<kek {key}>")
    }
}

fn serve(mut socket: &UnixStream, keys: &Mutex<Keys>) -> io::Result<()> {
    let mut writer = socket;
    let mut send = |kind: u8, flags: u8, stream: &[u8], payload: &[u8]| {
        let length = (payload.len() as u32).to_be_bytes();
        writer.write_all(&[&length[1..], &[kind, flags], stream, payload].concat())
    };
    let header = |name: &str, value: &str| [vec![0], counted(name.into()), counted(value.into())];
    // The client's preface.
    socket.read_exact(&mut [0; 24])?;
    send(SETTINGS, 0, &[0; 4], &[])?;
    send(WINDOW_UPDATE, 0, &[0; 4], &(1u32 << 30).to_be_bytes())?;
    let mut bodies = BTreeMap::<[u8; 4], Vec<u8>>::new();
    loop {
        let mut head = [0; 9];
        socket.read_exact(&mut head)?;
        let [a, b, c, kind, flags, stream @ ..] = head;
        let mut payload = vec![0; u32::from_be_bytes([0, a, b, c]) as usize];
        socket.read_exact(&mut payload)?;
        match kind {
            SETTINGS if flags != ACK => send(SETTINGS, ACK, &stream, &[])?,
            PING if flags != ACK => send(PING, ACK, &stream, &payload)?,
            DATA => bodies.entry(stream).or_default().extend(payload),
            _ => {}
        }
        if kind == DATA && flags & END_STREAM != 0 {
            // gRPC puts a flag and a length before each message.
            let request = bodies.remove(&stream).unwrap_or_default();
            let reply = answer(&request[5..], &keys.lock().unwrap());
            let reply = [&[0][..], &(reply.len() as u32).to_be_bytes(), &reply].concat();
            let head = [
                header(":status", "200"),
                header("content-type", "application/grpc"),
            ];
            send(HEADERS, END_HEADERS, &stream, &head.concat().concat())?;
            send(DATA, 0, &stream, &reply)?;
            let status = header("grpc-status", "0").concat();
            send(HEADERS, END_HEADERS | END_STREAM, &stream, &status)?;
        }
    }
}

/// For less than 127 bytes, in HPACK and in protobuf alike.
fn counted(bytes: Vec<u8>) -> Vec<u8> {
    [vec![bytes.len() as u8], bytes].concat()
}

/// The fields of a request tell which call it is.
fn answer(mut request: &[u8], keys: &Keys) -> Vec<u8> {
    let mut fields = Vec::new();
    while let [_, length, more @ ..] = request {
        let (field, rest) = more.split_at(usize::from(*length));
        fields.push(field);
        request = rest;
    }
    let reply: Vec<Vec<u8>> = match fields[..] {
        [] => vec!["v2".into(), "ok".into(), keys.announced.clone().into()],
        [b"v1beta1"] => vec!["v1beta1".into()],
        [b"v1beta1", input] | [input, ..] => match input.strip_prefix(b"<kek ") {
            Some(rest) => {
                Vec::from_iter(rest.splitn(2, |byte| *byte == b'>').skip(1).map(Vec::from))
            }
            None => {
                let mark = KmsPlugin::mark(&keys.encrypting);
                vec![
                    [mark.as_bytes(), input].concat(),
                    keys.encrypting.clone().into(),
                ]
            }
        },
    };
    let field = |(number, bytes): (u8, _)| [vec![number << 3 | 2], counted(bytes)].concat();
    (1..).zip(reply).flat_map(field).collect()
}
