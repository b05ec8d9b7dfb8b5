//! The account under which the server runs.

use std::{path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use base::sys::users;
use nix::unistd::{Uid, User};

const USUAL_NAME: &str = "clustercockpit";

fn create(name: &str, home: &Path) -> Result<()> {
    let output = Command::new("useradd")
        .args([
            "--system",
            "--user-group",
            "--no-create-home",
            "--shell",
            "/usr/sbin/nologin",
            "--home-dir",
        ])
        .arg(home)
        .arg(name)
        .output()
        .context("cannot run useradd")?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    log::info!("created the system user {name}");
    Ok(())
}

/// Root gives the server an account of its own. Anybody else runs it under their own.
pub fn for_the_server(named: Option<&str>, home: &Path) -> Result<User> {
    let own =
        User::from_uid(Uid::effective())?.context("you have no entry in the user database")?;
    let is_root = users::effective_uid() == users::ROOT;
    let Some(name) = named else {
        if !is_root {
            return Ok(own);
        }
        if User::from_name(USUAL_NAME)?.is_none() {
            create(USUAL_NAME, home).with_context(|| {
                format!("cannot create the user {USUAL_NAME}; name an existing one with --user")
            })?;
        }
        return for_the_server(Some(USUAL_NAME), home);
    };
    let user = User::from_name(name)?.with_context(|| format!("there is no user {name}"))?;
    ensure!(
        is_root || user.uid == own.uid,
        "only root can set up a server for the user {name}"
    );
    Ok(user)
}
