//! The text of the files that `cockpit-init` writes.

use std::{net::SocketAddr, path::Path};

use anyhow::{Context, Result, ensure};
use base::sys::text;
use serde_json::{Value, json};

pub const CERTIFICATE: &str = "tls/certificate.pem";
pub const KEY: &str = "tls/key.pem";
pub const PAGE_SETTINGS: &str = "uiConfig.json";
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

/// What `cc-backend -init` has written, with all that the server needs to start and to be private.
pub fn config(stock: &str, listen: SocketAddr) -> Result<String> {
    let mut config: Value = text::parse_json(stock).context("config.json")?;
    let is_from_15 = config["main"].is_object() && config["auth"]["jwts"].is_object();
    ensure!(
        is_from_15,
        "this cc-backend is older than 1.5, which cockpit-init needs"
    );
    let main = &mut config["main"];
    main["addr"] = listen.to_string().into();
    main["https-cert-file"] = CERTIFICATE.into();
    main["https-key-file"] = KEY.into();
    main["nodestate-retention"] = json!({"policy": "delete"});
    let tokens = &mut config["auth"]["jwts"];
    tokens["max-age"] = "8760h".into();
    // With this, deleting an account revokes its tokens.
    tokens["validate-user"] = true.into();
    if config["metric-store"].is_null() {
        config["metric-store"] = json!({"retention-in-memory": "48h", "memory-cap": 8});
    }
    config["ui-file"] = PAGE_SETTINGS.into();
    Ok(serde_json::to_string_pretty(&config)? + "\n")
}

/// systemd and the shell of the next steps would each read a meaning into any other character.
pub fn plain_path(path: &Path) -> Result<&str> {
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+@,=".contains(c);
    let text = path.to_str().filter(|text| text.chars().all(is_plain));
    text.with_context(|| {
        format!(
            "{path:?} cannot stand in a systemd unit; use only letters, digits and / . _ - in it"
        )
    })
}

pub fn unit(server: &str, program: &str, user: &str, listen: SocketAddr) -> String {
    let capabilities = if listen.port() < FIRST_UNPRIVILEGED_PORT {
        "CAP_NET_BIND_SERVICE"
    } else {
        ""
    };
    format!(
        "[Unit]
Description=ClusterCockpit
After=network-online.target
Wants=network-online.target

[Service]
Type=exec
User={user}
WorkingDirectory={server}
ExecStart={program} -server
Restart=on-failure
RestartSec=5
# It writes its metrics to the disk before it ends.
TimeoutStopSec=300
UMask=0077
NoNewPrivileges=yes
CapabilityBoundingSet={capabilities}
AmbientCapabilities={capabilities}
ProtectSystem=strict
ReadWritePaths={server}

[Install]
WantedBy=multi-user.target
"
    )
}

pub fn slurm_settings(url: &str) -> String {
    format!(
        r#"url = "{url}"
ca_file = "/etc/ccsync/cockpit.pem"
token_file = "/etc/ccsync/token"
watch_token_file = "/etc/ccsync/watch-token"
collector_token_file = "/etc/ccsync/collector-token"
"#
    )
}

pub fn htcondor_settings(url: &str) -> String {
    format!(
        "CCSYNC_URL = {url}
CCSYNC_CA_FILE = /etc/ccsync/cockpit.pem
CCSYNC_APIKEY_FILE = /etc/ccsync/token
CCSYNC_WATCH_TOKEN_FILE = /etc/ccsync/watch-token
CCSYNC_COLLECTOR_TOKEN_FILE = /etc/ccsync/collector-token
"
    )
}
