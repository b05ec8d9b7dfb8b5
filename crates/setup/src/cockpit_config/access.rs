//! How the nodes reach the server: their token, the certificate that they trust, and their unit.

use std::path::Path;

use anyhow::{Result, ensure};
use base::config::{Holder, Settings, Token};
use cockpit::tls;
use serde_json::Value;

use super::document::{self, Document};

const UNIT: &str = include_str!("cc-metric-collector.service");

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
pub fn set_token(collector: &mut Document, token: Option<String>) {
    if let Some(token) = token {
        let settings = serde_json::json!({"sinks": {"cockpit": {"jwt": token}}});
        return document::merge(&mut collector.json, settings, "", &mut collector.changes);
    }
    let Some(sink) = collector.json["sinks"]["cockpit"].as_object_mut() else {
        return;
    };
    if sink.get("jwt").is_some_and(can_read_all_jobs) {
        sink.remove("jwt");
        collector
            .changes
            .push("sinks.cockpit.jwt is removed, because it could read all users' scripts".into());
    }
    if !sink.contains_key("jwt") {
        log::warn!(
            "collector.json has no token, so the server will refuse its metrics; {}; then name its file in collector_token_file (CCSYNC_COLLECTOR_TOKEN_FILE), and run this again",
            Holder::Collectors.how_to_make_a_token()
        );
    }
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
