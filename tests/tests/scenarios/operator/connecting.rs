//! restow connects wherever kubectl does, or says why it cannot. No output holds a credential.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{Shutdown, TcpListener, TcpStream},
    thread,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};

use crate::prelude::*;

const SECRET: &str = "hunter2";

/// Someone with a kubeconfig, and a CRD to ask about.
struct Client {
    widgets: Kind,
    restow: Restow,
}

impl Client {
    fn on(plane: &Arc<ControlPlane>) -> Self {
        let widgets = Definition::alike().install_on(plane);
        let restow = restow(&widgets);
        Self { widgets, restow }
    }

    fn new() -> Self {
        Self::on(&ControlPlane::shared())
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.restow.folder.join(file)).unwrap_or_default()
    }

    fn kubeconfig(&self) -> Value {
        serde_json::from_str(&self.read("kubeconfig")).unwrap()
    }

    fn set(&self, pointer: &str, value: Value) {
        let mut kubeconfig = self.kubeconfig();
        *kubeconfig.pointer_mut(pointer).unwrap() = value;
        self.restow.write("kubeconfig", kubeconfig);
    }

    fn set_user(&self, user: Value) {
        self.set("/users/0/user", user);
    }

    fn extend_cluster(&self, more: Value) {
        let cluster = self.kubeconfig()["clusters"][0]["cluster"].take();
        self.set("/clusters/0/cluster", with(cluster, more));
    }

    /// A plugin that counts its runs in the file `runs`.
    fn set_plugin(&self, script: &str) {
        self.set_user(json!({"exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "sh",
            "args": ["-c", format!("printf . >> runs; {script}")],
            "interactiveMode": "IfAvailable",
        }}));
    }

    fn check(&self, variables: &str, flags: &str) -> Outcome {
        let check = checking(&format!("{} {flags}", self.widgets.name));
        let outcome = self.restow.script(&format!("{variables} restow {check}"));
        self.assert_discreet(&format!("{outcome:?}"));
        outcome
    }

    #[track_caller]
    fn assert_discreet(&self, output: &str) {
        let basic = BASE64_STANDARD.encode(format!("me:{SECRET}"));
        for secret in [SECRET, &basic, &self.restow.user.token] {
            assert!(!output.contains(secret), "{output}");
        }
    }

    #[track_caller]
    fn both_connect(&self, variables: &str, flags: &str) {
        let get = format!("kubectl get --raw {} {flags}", self.widgets.crd_path());
        self.check(variables, flags).ok();
        self.restow.script(&format!("{variables} {get}")).ok();
    }
}

fn credential(status: Value) -> String {
    let kind = "ExecCredential";
    json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": kind, "status": status})
        .to_string()
}

/// An HTTP proxy for the user `me`. Whatever host is asked for, it connects to the API server.
/// Gives its address and the number of its tunnels.
fn tunnel_to(api: &Api) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, tunnels) = (listener.local_addr().unwrap(), Arc::default());
    let (server, count): (_, Arc<AtomicUsize>) = (api.url.replace("https://", ""), tunnels);
    let counted = count.clone();
    let pipe = |mut from: TcpStream, mut to: TcpStream| {
        thread::spawn(move || {
            let _ = io::copy(&mut from, &mut to);
            to.shutdown(Shutdown::Both)
        })
    };
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head = String::from_iter(lines.take_while(|line| !line.is_empty()));
            if !head.contains(&BASE64_STANDARD.encode(format!("me:{SECRET}"))) {
                let _ = client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
                continue;
            }
            counted.fetch_add(1, Relaxed);
            let server = TcpStream::connect(&server).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            pipe(client.try_clone().unwrap(), server.try_clone().unwrap());
            pipe(server, client);
        }
    });
    (address.to_string(), count)
}

#[test]
fn proxies_are_used_where_kubectl_uses_them_and_their_password_is_never_shown() {
    let client = Client::new();
    let (proxy, tunnels) = tunnel_to(&client.widgets.plane.api);
    let url = format!("http://me:{SECRET}@{proxy}");
    let original = client.kubeconfig();

    for no_proxy in ["", "127.0.0.1,"] {
        client.both_connect(&format!("HTTPS_PROXY={url} NO_PROXY={no_proxy}"), "");
    }
    assert_eq!(tunnels.load(Relaxed), 0, "loopback is never proxied");

    client.extend_cluster(json!({"proxy-url": url}));
    client.check("NO_PROXY='*'", "").ok();
    assert!(tunnels.load(Relaxed) > 0);
    client.both_connect("NO_PROXY='*'", "");

    // Only the proxy knows this name.
    client.restow.write("kubeconfig", original);
    client.extend_cluster(json!({"server": "https://api.invalid", "tls-server-name": "127.0.0.1"}));
    client.both_connect(&format!("HTTPS_PROXY={url} NO_PROXY='other, ,'"), "");
    client.both_connect(&format!("https_proxy=me:{SECRET}@{proxy}"), "");

    let wrong = format!("HTTPS_PROXY=http://you:{SECRET}@{proxy}");
    assert_mentions(
        client.check(&wrong, "").could_not_run(),
        &["proxy authorization required", &proxy],
    );
    let unknown = format!("HTTPS_PROXY=ftp://me:{SECRET}@{proxy}");
    assert_mentions(client.check(&unknown, "").could_not_run(), &["HTTPS_PROXY"]);
    let run = format!(
        "HTTPS_PROXY={url} RUST_LOG=trace exec restow {}",
        operation("")
    );
    let operator = Operator::of(client.restow.spawn_script(&run));
    until(|| operator.log().contains("a watch failed"));
    client.assert_discreet(&operator.log());
}

#[test]
fn kubeconfig_files_are_merged_as_kubectl_merges_them() {
    let client = Client::new();
    let mut whole = client.kubeconfig();
    let users = json!({"current-context": "", "users": whole["users"].take()});
    whole["users"] = json!([{"name": "test", "user": {"token": SECRET}}]);
    client.restow.write("users", users);
    client.restow.write("rest", whole);
    client.restow.write("empty", "");

    for files in ["kubeconfig:missing", "missing::empty:users:rest"] {
        client.both_connect(&format!("KUBECONFIG={files}"), "");
    }
    client.both_connect("cat kubeconfig |", "--kubeconfig /dev/stdin");
    assert_mentions(
        client.check("KUBECONFIG=missing", "").could_not_run(),
        &["no cluster in missing"],
    );
}

#[test]
fn a_broken_kubeconfig_is_an_error_inside_a_pod_too_and_is_not_quoted() {
    let client = Client::new();
    let port = client.widgets.plane.api.url.rsplit(':').next().unwrap();
    let pod = format!("KUBERNETES_SERVICE_HOST=127.0.0.1 KUBERNETES_SERVICE_PORT={port}");
    let mut without_context = client.kubeconfig();
    without_context["current-context"].take();

    for (content, cause) in [
        (
            format!("users:\n- user: {{token: {SECRET}"),
            "does not parse",
        ),
        (format!("users: {SECRET}"), "does not parse, in users"),
        (without_context.to_string(), "no current context"),
        ("current-context: gone".to_owned(), "no context \"gone\""),
    ] {
        client.restow.write("kubeconfig", content);

        assert_mentions(client.check(&pod, "").could_not_run(), &[cause]);
    }
}

#[test]
fn a_token_file_can_end_in_a_newline_and_beats_a_token() {
    let client = Client::new();
    let token = &client.restow.user.token;
    client.restow.write("token", format!("{token}\r\n"));

    for user in [
        json!({"tokenFile": "token", "client-certificate": "", "username": ""}),
        json!({"tokenFile": "token", "token": SECRET}),
    ] {
        client.set_user(user);

        client.both_connect("", "");
    }
    client.set_user(json!({"tokenFile": "absent"}));
    assert_mentions(
        client.check("", "").could_not_run(),
        &["token file", "absent"],
    );
}

#[test]
fn a_plugin_runs_once_and_again_when_its_token_expires_and_its_output_is_never_shown() {
    let client = Client::new();
    let runs_of = |lifetime: i64, run: &dyn Fn()| {
        let end = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(lifetime);
        let status = json!({"token": client.restow.user.token, "expirationTimestamp": end});
        client.restow.write("credential", credential(status));
        client.restow.write("runs", "");
        run();
        client.read("runs").len()
    };
    client.set_plugin("cat credential");

    assert_eq!(runs_of(50, &|| drop(client.check("", "").ok())), 1);
    assert!(runs_of(0, &|| drop(client.check("", "--qps 1").ok())) > 1);
    client.both_connect("", "");

    for (script, cause) in [
        (format!("echo {SECRET}; exit 3"), "failed: exit status: 3"),
        (
            format!("echo 'status: {SECRET}'"),
            "did not print an ExecCredential",
        ),
    ] {
        client.set_plugin(&script);

        assert_mentions(client.check("", "").could_not_run(), &[cause]);
    }
}

#[test]
fn a_plugins_certificate_works_and_one_of_version_1_is_named() {
    let key = KeyPair::generate().unwrap();
    let mut parameters = CertificateParams::default();
    let subject = &mut parameters.distinguished_name;
    subject.push(DnType::OrganizationName, "migrators");
    let certificate = parameters.self_signed(&key).unwrap();
    let authority = tempfile::NamedTempFile::new().unwrap();
    fs::write(&authority, certificate.pem()).unwrap();
    let flag = format!("--client-ca-file={}", authority.path().display());
    let setup = Setup {
        flags: &[&flag],
        ..Setup::default()
    };
    let client = Client::on(&ControlPlane::start(setup).unwrap());
    let status =
        json!({"clientCertificateData": certificate.pem(), "clientKeyData": key.serialize_pem()});
    client.restow.write("credential", credential(status));
    client.set_plugin("cat credential");

    client.check("", "").ok();
    assert_eq!(client.read("runs"), ".");

    let mut der = certificate.der().to_vec();
    let version = der.windows(5).position(|it| it == [0xa0, 3, 2, 1, 2]);
    der[version.unwrap() + 4] = 0;
    let der = BASE64_STANDARD.encode(der);
    let pem = format!("-----BEGIN CERTIFICATE-----\n{der}\n-----END CERTIFICATE-----\n");
    client.restow.write("old.pem", pem);
    client.restow.write("key.pem", key.serialize_pem());
    client.set_user(json!({"client-certificate": "old.pem", "client-key": "key.pem"}));
    assert_mentions(client.check("", "").could_not_run(), &["X.509 version 1"]);
}

/// A user of an issuer that takes each refresh token once.
fn oidc_client() -> (Client, Issuer) {
    let client = Client::new();
    let (plane, name) = (&client.widgets.plane, &client.widgets.group);
    // A service account's token is a JWT that the server takes.
    let metadata = json!({"name": name, "namespace": "default"});
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
    plane.api.put(&account).ok();
    let user = plane.service_account("default", name);
    let groups = ["apiextensions.k8s.io", name];
    let rule = json!({"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list"]});
    plane.grant(&user, &[rule]);
    let issuer = Issuer::start(SECRET, &user.token);
    client.set_user(issuer.user());
    // The server's certificate is the issuer's too.
    let authority =
        client.kubeconfig()["clusters"][0]["cluster"]["certificate-authority-data"].take();
    let authority = BASE64_STANDARD.decode(authority.as_str().unwrap()).unwrap();
    (client.restow).write("authority.pem", String::from_utf8(authority).unwrap());
    (client, issuer)
}

const TRUSTING: &str = "SSL_CERT_FILE=authority.pem";
const EXPIRE: &str = "kubectl config set-credentials test --auth-provider-arg id-token=";

#[test]
fn kubectl_can_refresh_its_oidc_token_after_restow_has() {
    let (client, issuer) = oidc_client();
    let expire = || (client.restow).script(&format!("{EXPIRE}{}", Issuer::EXPIRED));
    let get = format!("kubectl get --raw {}", client.widgets.crd_path());
    let commented = format!("# mine\n{}", client.read("kubeconfig"));
    client.restow.write("kubeconfig", commented);

    client.both_connect(TRUSTING, "");

    assert_eq!(issuer.refreshes(), 1);
    assert!(client.read("kubeconfig").starts_with("# mine\n{"));
    expire().ok();
    client.restow.script(&get).ok();
    (client.restow).script(EXPIRE).ok();
    client.both_connect("", "");
    assert_eq!(issuer.refreshes(), 3);
}

#[test]
fn runs_at_the_same_time_refresh_once_and_save_in_the_file_that_has_the_user() {
    let (client, issuer) = oidc_client();
    let mut whole = client.kubeconfig();
    (client.restow).write("users", json!({"users": whole["users"].take()}));
    client.restow.write("rest", &whole);
    (client.restow)
        .script("chmod 600 users; ln -s users link")
        .ok();
    let (files, check) = ("KUBECONFIG=rest:link", checking(&client.widgets.name));

    let runs = [(); 4]
        .map(|()| (client.restow).spawn_script(&format!("{TRUSTING} {files} restow {check}")));

    runs.into_iter().for_each(|run| drop(run.wait().ok()));
    client.both_connect(files, "");
    assert_eq!(issuer.refreshes(), 1);
    assert_eq!(client.read("rest"), whole.to_string());
    let kept = "test -L link; test ! -e link.lock; ls -l users | grep -e -rw-------";
    client.restow.script(kept).ok();
}

#[test]
fn a_refresh_token_is_spent_only_if_the_next_can_be_saved_and_is_saved_whatever_follows() {
    let (client, issuer) = oidc_client();
    let piped = format!("cat kubeconfig | {TRUSTING}");
    let first = client.kubeconfig();

    let refusal = client.check(&piped, "--kubeconfig /dev/stdin");
    assert_mentions(refusal.could_not_run(), &["cannot be saved"]);
    assert_eq!(issuer.refreshes(), 0);

    issuer.withhold_next_id_token();
    let failure = client.check(TRUSTING, "").could_not_run();
    assert_mentions(failure, &["oidc id-token has expired", "no id-token"]);
    client.both_connect("", "");

    client.restow.write("kubeconfig", first);
    assert_mentions(client.check("", "").could_not_run(), &["answered 400"]);
}

#[test]
fn no_credentials_go_to_a_plain_http_server_and_kubectl_proxy_needs_none() {
    let client = Client::new();
    let port = free_port();
    client.restow.script("cp kubeconfig own").ok();
    let proxy = format!("exec kubectl proxy --kubeconfig own --address 127.0.0.1 --port {port}");
    let _proxy = client.restow.spawn_script(&proxy);
    until(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
    client.extend_cluster(json!({"server": format!("http://127.0.0.1:{port}")}));

    // The proxy passes a request's own credentials on, and the server would refuse these.
    client.restow.write("token", SECRET);
    for user in [json!({"token": SECRET}), json!({"tokenFile": "token"})] {
        client.set_user(user);
        client.both_connect("", "");
    }
    client.set_plugin("exit 1");
    client.both_connect("", "");
    assert_eq!(client.read("runs"), "");
}

#[test]
fn it_acts_as_another_user_and_so_do_its_printed_commands() {
    let widgets = widgets_with_data_at_risk(&ControlPlane::shared());
    let restow = restow(&widgets);
    let run = |flags: &str| restow.run(&migration(&widgets, flags));

    assert_mentions(run("--as nobody").could_not_run(), &["no rights", "nobody"]);
    assert_mentions(run("--as-group migrators").could_not_run(), &["Add --as"]);

    let remedy = run("--as nobody --as-group a --as-group migrators").blocked_by("StillServed");
    let flags = "--as 'nobody' --as-group 'a' --as-group 'migrators'";
    assert_mentions(&remedy["remedy"], &[flags]);
}

/// Answers each request with a compressed body, if it asks for one.
fn compressing_server(body: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&body).unwrap();
    let head = "HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\nconnection: close\r\n\r\n";
    let reply = [head.as_bytes(), &gzip.finish().unwrap()].concat();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head = String::from_iter(lines.take_while(|line| !line.is_empty()));
            assert_mentions(head, &["accept-encoding: gzip"]);
            let _ = client.write_all(&reply);
        }
    });
    url
}

#[test]
fn lists_are_asked_for_compressed_and_are_bounded_once_inflated() {
    let client = Client::new();
    let check_with_padding = |padding: usize| {
        let list = " ".repeat(padding) + r#"{"metadata": {}, "items": []}"#;
        client.extend_cluster(json!({"server": compressing_server(list.into_bytes())}));
        client.restow.run(&checking("'*.none'")).could_not_run()
    };

    assert_mentions(check_with_padding(1 << 20), &["no CRD matches"]);
    assert_mentions(check_with_padding(17 << 20), &["too large"]);
}

#[test]
fn a_kubeconfig_as_people_have_it_is_read_as_by_kubectl() {
    let client = Client::new();
    let cluster = client.kubeconfig()["clusters"][0]["cluster"].take();
    let authority = cluster["certificate-authority-data"]
        .as_str()
        .unwrap()
        .as_bytes();
    let lines = authority
        .chunks(76)
        .map(|line| String::from_utf8_lossy(line) + "\n");
    client.extend_cluster(json!({"certificate-authority-data": String::from_iter(lines)}));
    let chosen = client.kubeconfig()["contexts"][0].take();
    client.set(
        "/contexts",
        json!([{"name": "stale", "context": {"user": "gone"}}, chosen]),
    );

    client.both_connect("", "");

    client.set_user(json!({"token": format!("{}\n", client.restow.user.token)}));
    client.check("", "").ok();
    client.set_user(json!({"token": format!("{SECRET}\nmore")}));
    assert_mentions(
        client.check("", "").could_not_run(),
        &["characters that cannot be sent"],
    );
}

#[test]
fn a_server_whose_own_certificate_is_the_authority_is_trusted_under_its_name_alone() {
    let self_signed = || {
        let mut parameters = CertificateParams::new(["api.example".to_owned()]).unwrap();
        let key = KeyPair::generate().unwrap();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        (
            parameters.self_signed(&key).unwrap().pem(),
            key.serialize_pem(),
        )
    };
    let ((certificate, key), folder) = (self_signed(), tempfile::tempdir().unwrap());
    let [certificate_file, key_file] = [("crt", &certificate), ("key", &key)].map(|(name, pem)| {
        fs::write(folder.path().join(name), pem).unwrap();
        folder.path().join(name).display().to_string()
    });
    let flag =
        format!("--tls-sni-cert-key={certificate_file},{key_file}:api.example,unlisted.example");
    let setup = Setup {
        flags: &[&flag],
        ..Setup::default()
    };
    let client = Client::on(&ControlPlane::start(setup).unwrap());
    let trust = |pem: &str, name: &str| {
        let authority = BASE64_STANDARD.encode(pem);
        client.extend_cluster(
            json!({"certificate-authority-data": authority, "tls-server-name": name}),
        );
    };

    trust(&certificate, "api.example");
    client.both_connect("", "");

    for (pem, name) in [
        (&certificate, "unlisted.example"),
        (&self_signed().0, "api.example"),
    ] {
        trust(pem, name);
        assert_mentions(client.check("", "").could_not_run(), &["certificate"]);
    }
}
