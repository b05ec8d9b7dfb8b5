//! A throw-away instance of the real cc-backend that `CC_BACKEND` names.

use std::{
    env, fs,
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    model::{APPLICATION, CLUSTER_JSON, SECOND_CLUSTER, Version, second_cluster},
    token, wait_for,
};

pub struct Backend {
    program: PathBuf,
    pub directory: TempDir,
    pub address: String,
    pub version: Version,
    server: Option<Child>,
}

/// The same application and job class as the stand-in has.
fn write_taggers(root: &Path) {
    let class = json!({
        "name": "Idle GPUs", "tag": "idlegpu", "parameters": [], "metrics": ["acc_utilization"], "requirements": [],
        "variables": [], "rule": "acc_utilization.avg < 20", "hint": "The GPUs were idle.",
    });
    for (file, content) in [
        (format!("apps/{APPLICATION}.txt"), APPLICATION.to_owned()),
        ("jobclasses/parameters.json".into(), "{}".into()),
        ("jobclasses/idlegpu.json".into(), class.to_string()),
    ] {
        let path = root.join("var/tagger").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}

impl Backend {
    pub fn from_environment() -> Option<Self> {
        Self::with(None, "1s")
    }

    /// With a subject it is in NATS mode.
    pub fn with(subject: Option<&str>, commit_interval: &str) -> Option<Self> {
        let program = fs::canonicalize(env::var_os("CC_BACKEND").filter(|path| !path.is_empty())?)
            .expect("CC_BACKEND");
        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .to_string();
        let mut backend = Self {
            program,
            directory: TempDir::new().unwrap(),
            address,
            version: Version::V15,
            server: None,
        };
        let about = backend.run(&["-version"]);
        let archive: usize = about
            .split("archive version:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap();
        backend.version = [Version::V13, Version::V14, Version::V15][archive - 1];
        let root = backend.directory.path();
        fs::create_dir_all(root.join("var/job-archive/lab")).unwrap();
        fs::write(
            root.join("var/job-archive/version.txt"),
            archive.to_string(),
        )
        .unwrap();
        fs::write(root.join("var/job-archive/lab/cluster.json"), CLUSTER_JSON).unwrap();
        let second = root.join("var/job-archive").join(SECOND_CLUSTER);
        fs::create_dir(&second).unwrap();
        fs::write(second.join("cluster.json"), second_cluster().to_string()).unwrap();
        fs::write(root.join(".env"), token::server_environment()).unwrap();
        write_taggers(root);
        let mut config = backend.config(commit_interval);
        if let Some(subject) = subject {
            config["main"]["api-subjects"] =
                json!({"subject-job-event": subject, "subject-node-state": "cc.node.state"});
            config["nats"] = json!({"address": format!("nats://{}", super::nats::ADDRESS)});
        }
        fs::write(root.join("config.json"), config.to_string()).unwrap();
        backend.run(&["-migrate-db"]);
        backend.start();
        Some(backend)
    }

    fn config(&self, commit_interval: &str) -> Value {
        let (archive, jwts) = (
            json!({"kind": "file", "path": "./var/job-archive"}),
            json!({"max-age": "24h"}),
        );
        let range = json!({"from": 1, "to": 64});
        let ranges = json!({"numNodes": range, "duration": range, "startTime": {"from": "2022-01-01T00:00:00Z", "to": null}});
        // There is no metric store. The server's own address stands in, and answers with errors.
        let store = json!({"kind": "cc-metric-store", "url": format!("http://{}/none", self.address), "token": ""});
        match self.version {
            Version::V15 => json!({
                "main": {"addr": self.address, "enable-job-taggers": true}, "auth": {"jwts": jwts}, "archive": archive,
                "cron": {"commit-job-worker": commit_interval}, "metric-store": {"retention-in-memory": "1h", "memory-cap": 1},
            }),
            _ => json!({
                "addr": self.address, "jwts": jwts, "archive": archive, "apiAllowedIPs": ["*"],
                "clusters": (["lab", SECOND_CLUSTER].map(|name| json!({"name": name, "metricDataRepository": store, "filterRanges": ranges}))),
            }),
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.current_dir(self.directory.path());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> String {
        super::output(self.command().args(arguments))
    }

    pub fn start(&mut self) {
        let path = self.directory.path().join("log");
        let log = fs::File::options()
            .append(true)
            .create(true)
            .open(&path)
            .unwrap();
        let mut server = self
            .command()
            .arg("-server")
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        wait_for("cc-backend to listen", || {
            assert!(
                server.try_wait().unwrap().is_none(),
                "{}",
                fs::read_to_string(&path).unwrap()
            );
            TcpStream::connect(&self.address).is_ok()
        });
        self.server = Some(server);
    }

    /// Replaces one directory of the server with a copy of another, while it is down.
    pub fn copy(&mut self, from: &str, to: &str) {
        self.kill();
        let root = self.directory.path().display();
        super::sh(&format!("cd {root}; rm -rf {to}; cp -a {from} {to}"));
        self.start();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap()
    }

    pub fn kill(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.kill();
    }
}
