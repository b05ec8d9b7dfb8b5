//! `cockpit-init`, with the real cc-backend if `CC_BACKEND` names one, and else with a stand-in program.

use std::{
    env, fs,
    net::{TcpListener, TcpStream},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use base64::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{self, outcome, saved::Site, sh, token};

const CCSYNC: &str = env!("CARGO_BIN_EXE_ccsync");

fn real_program() -> Option<PathBuf> {
    env::var_os("CC_BACKEND")
        .filter(|path| !path.is_empty())
        .map(PathBuf::from)
}

fn program() -> PathBuf {
    real_program().unwrap_or(Path::new(CCSYNC).with_file_name("examples/stand-in-backend"))
}

struct Server(TempDir);

impl Server {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("cockpit").join(name)
    }

    fn init(&self, flags: &str) -> (i32, String, String) {
        let mut command = Command::new(CCSYNC);
        command
            .arg("cockpit-init")
            .arg(self.path(""))
            .args(flags.split_whitespace());
        if !flags.contains("--program") {
            command.arg("--program").arg(program());
        }
        if !flags.contains("--new-keys") {
            command.args(["--user", &sh("id -un")]);
        }
        outcome(command.current_dir(self.0.path()))
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap().trim().into()
    }

    fn roles(&self, name: &str) -> Value {
        let token = self.read(&format!("for-ccsync/{name}"));
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap());
        serde_json::from_slice::<Value>(&claims.unwrap()).unwrap()["roles"].take()
    }

    fn has_a_stock_key(&self) -> bool {
        let mut keys = token::STOCK_ENVIRONMENT.split('"').skip(1).step_by(2);
        keys.any(|key| self.read(".env").contains(key))
    }
}

#[test]
fn a_new_server_is_private() {
    let [server, other] = [Server::new(), Server::new()];
    let (code, report, complaints) = server.init("--host cockpit.test");
    assert_eq!(code, 0, "{complaints}");
    other.init("");

    assert!(!server.has_a_stock_key());
    assert_ne!(server.read(".env"), other.read(".env"));
    let roles = ["token", "watch-token", "collector-token"].map(|name| server.roles(name));
    assert_eq!(
        json!(roles),
        json!([["api"], ["api", "support"], ["api", "user"]])
    );
    assert_eq!(
        sh(&format!("find {} -perm /077", server.path("").display())),
        ""
    );

    let password = server.read("admin-password");
    let database = rusqlite::Connection::open(server.path("var/job.db")).unwrap();
    let query = "SELECT password FROM hpc_user WHERE username = 'admin'";
    let hash: String = database.query_row(query, [], |row| row.get(0)).unwrap();
    assert!(password.len() >= 20 && bcrypt::verify(&password, &hash).unwrap());
    assert!(
        report.contains("https://cockpit.test:8443")
            && !report.contains(&password)
            && !report.contains("eyJ"),
        "{report}"
    );
    assert!(
        server
            .read("cc-backend.service")
            .contains("WantedBy=multi-user.target")
    );
}

#[test]
fn a_server_that_is_there_is_never_overwritten() {
    let server = Server::new();
    server.init("");
    let before = server.read(".env");
    let (code, _, complaint) = server.init("");
    assert!(
        code == 64 && complaint.contains("is not empty"),
        "{complaint}"
    );
    assert_eq!(server.read(".env"), before);
}

#[test]
fn a_failure_leaves_the_directory_ready_for_another_try() {
    let server = Server::new();
    let script = format!(
        "#!/bin/sh\n[ $1 != -jwt ] || {{ echo no luck >&2; exit 1; }}\nexec {} \"$@\"",
        program().display()
    );
    sh(&format!(
        "cd {}; echo '{script}' >broken; chmod +x broken",
        server.0.path().display()
    ));
    let (code, _, complaint) = server.init("--program broken");
    assert!(code == 69 && complaint.contains("no luck"), "{complaint}");
    assert_eq!(server.init("").0, 0);
}

#[test]
fn the_sites_certificate_must_fit_its_key_and_the_host() {
    let server = Server::new();
    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["cockpit.test".into()]).unwrap());
    let write = |name: &str, text: String| fs::write(server.0.path().join(name), text).unwrap();
    write(
        "both.pem",
        format!(
            "\u{feff}{}{}",
            own.signing_key.serialize_pem(),
            own.cert.pem()
        )
        .replace('\n', "\r\n"),
    );
    write("other.key", other.signing_key.serialize_pem());
    for (flags, words) in [
        (
            "--host elsewhere.test",
            "is not for the name elsewhere.test",
        ),
        ("--host cockpit.test --key other.key", "does not fit"),
    ] {
        let (code, _, complaint) = server.init(&format!("--certificate both.pem {flags}"));
        assert!(code == 65 && complaint.contains(words), "{complaint}");
    }
    assert_eq!(
        server.init("--certificate both.pem --host cockpit.test").0,
        0
    );
    assert_eq!(server.read("for-ccsync/cockpit.pem"), own.cert.pem().trim());
}

#[test]
fn a_server_with_the_stock_keys_gets_new_ones_and_keeps_its_settings() {
    let server = Server::new();
    fs::create_dir(server.path("")).unwrap();
    support::output(
        Command::new(program())
            .arg("-init")
            .current_dir(server.path("")),
    );
    let config = server.read("config.json");
    assert!(server.has_a_stock_key());

    assert_eq!(server.init("--new-keys").2, "");

    assert!(!server.has_a_stock_key());
    assert_eq!(server.read("config.json"), config);
    assert_eq!(server.roles("collector-token"), json!(["api", "user"]));
    assert_eq!(server.path("").metadata().unwrap().mode() & 0o777, 0o700);
}

#[test]
#[ignore = "it needs the real cc-backend that CC_BACKEND names"]
fn the_real_server_starts_and_takes_only_the_bridges_token_for_jobs() {
    let server = Server::new();
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    assert_eq!(
        server
            .init(&format!("--host localhost --listen {address}"))
            .0,
        0
    );
    fs::create_dir(server.path("var/job-archive/lab")).unwrap();
    fs::write(
        server.path("var/job-archive/lab/cluster.json"),
        support::model::CLUSTER_JSON,
    )
    .unwrap();
    let mut command = Command::new(real_program().unwrap());
    let mut process = command
        .arg("-server")
        .current_dir(server.path(""))
        .spawn()
        .unwrap();
    support::wait_for("the server", || TcpStream::connect(address).is_ok());

    let site = Site::new(
        &format!("https://localhost:{}", address.port()),
        "ca_file = 'cockpit.pem'",
    );
    site.write("cockpit.pem", &server.read("for-ccsync/cockpit.pem"));
    let codes = ["collector-token", "watch-token", "token"].map(|name| {
        site.write("token", &server.read(&format!("for-ccsync/{name}")));
        site.sync().0
    });
    process.kill().unwrap();
    process.wait().unwrap();
    assert_eq!(codes, [69, 69, 0]);
}
