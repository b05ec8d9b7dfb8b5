//! How the nodes reach the server: its address, their token, the certificate that they trust, and their unit.

use std::{net::IpAddr, path::Path};

use anyhow::{Context, Result, ensure};
use base::{
    config::{Holder, Settings, Token},
    model::{Machine, hostlist::short_name},
};
use cockpit::tls;
use serde_json::{Map, Value};

const UNIT: &str = include_str!("cc-metric-collector.service");

fn host_of(url: &str) -> Option<String> {
    Some(url.parse::<http::Uri>().ok()?.host()?.to_owned())
}

pub fn is_loopback(url: &str) -> bool {
    let host = host_of(url).unwrap_or_default().to_lowercase();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    short_name(&host) == "localhost"
        || address.is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

/// Our own URL of the server, unless it would lead each node to itself.
pub fn url_for_nodes(url: &str, machines: &[Machine]) -> Result<String> {
    let Some(loopback) = host_of(url).filter(|_| is_loopback(url)) else {
        return Ok(url.into());
    };
    let name = nix::unistd::gethostname().context("cannot tell this machine's name")?;
    let name = name.to_string_lossy();
    let is_this_machine = |machine: &Machine| short_name(&machine.host) == short_name(&name);
    if machines.iter().all(is_this_machine) {
        return Ok(url.into());
    }
    let named = url.replacen(&loopback, &name, 1);
    ensure!(
        !is_loopback(&named),
        "the nodes cannot reach the server at {url}; give its address for them with --collector-url"
    );
    log::warn!(
        "the nodes cannot reach the server at {url}, so a new sink gets {named}; the server must listen there, or give another address with --collector-url"
    );
    Ok(named)
}

/// `None` if the site has named none.
pub fn collectors_token(settings: &Settings) -> Result<Option<String>> {
    let Some(token) = settings.token_of(Holder::Collectors) else {
        return Ok(None);
    };
    ensure!(
        !token.claims()?.can_read_all_jobs(),
        "with the token in collector_token_file, every node could read all users' scripts; {}",
        Holder::Collectors.how_to_make_a_token()
    );
    token.read().map(Some)
}

fn can_read_all_jobs(token: &Value) -> bool {
    let claims = Token::inline(token.as_str().unwrap_or_default()).and_then(|token| token.claims());
    claims.is_ok_and(|claims| claims.can_read_all_jobs())
}

/// Gives our sink the collectors' token. Without one, a token of the site's stays unless it is too powerful.
pub fn set_token(sink: &mut Map<String, Value>, token: Option<&str>, file: &str) {
    if let Some(token) = token {
        sink.insert("jwt".into(), token.into());
        return;
    }
    if sink.get("jwt").is_some_and(can_read_all_jobs) {
        sink.remove("jwt");
        log::warn!("the token in {file} is removed, because it could read all users' scripts");
    }
}

pub fn warn_of_missing_token(files: &[String]) {
    log::warn!(
        "the sink in {} has no token, so the server will refuse its metrics; {}; then name its file in collector_token_file (CCSYNC_COLLECTOR_TOKEN_FILE), and run this again",
        files.join(", "),
        Holder::Collectors.how_to_make_a_token()
    );
}

/// The nodes' other files that are not yet as they should be, with their content. A site may edit the unit.
pub fn further_files(settings: &Settings, output: &Path) -> Result<Vec<(&'static str, String)>> {
    let mut files = Vec::new();
    if !output.join("cc-metric-collector.service").exists() {
        files.push(("cc-metric-collector.service", UNIT.to_owned()));
    }
    if let Some(path) = &settings.tls.ca {
        let certificates = tls::certificates_in(path)?;
        if tls::certificates_in(&output.join("cockpit.pem"))
            .ok()
            .as_ref()
            != Some(&certificates)
        {
            files.push(("cockpit.pem", certificates));
        }
    }
    Ok(files)
}
