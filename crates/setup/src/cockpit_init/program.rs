//! The site's cc-backend program, and the accounts and tokens that it makes.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use base::{
    config::{Holder, Token},
    sys::text,
};
use cockpit::keys::has_signed;
use rusqlite::{Connection, OpenFlags};

const NAME: &str = "cc-backend";
const DATABASE: &str = "var/job.db";
pub const ADMINISTRATOR: &str = "admin";

pub struct Program<'a> {
    pub path: PathBuf,
    server: &'a Path,
}

impl<'a> Program<'a> {
    /// Unless one is named, it is that in the server's directory or else in `PATH`.
    pub fn find(named: Option<&Path>, server: &'a Path) -> Result<Self> {
        let search_path = env::var_os("PATH").unwrap_or_default();
        let places = [server.to_owned()]
            .into_iter()
            .chain(env::split_paths(&search_path));
        let mut usual = places.map(|place| place.join(NAME));
        let path = match named {
            Some(path) => path.to_owned(),
            None => usual
                .find(|path| path.is_file())
                .context("cc-backend is not in PATH; install it, or name it with --program")?,
        };
        ensure!(path.is_file(), "{} is not a program", path.display());
        Ok(Self {
            path: std::path::absolute(path)?,
            server,
        })
    }

    /// Keys in our environment would win over the server's own, so it gets none of it.
    pub fn run(&self, arguments: &[&str]) -> Result<String> {
        let output = Command::new(&self.path)
            .args(arguments)
            .current_dir(self.server)
            .env_clear()
            .envs(env::var_os("PATH").map(|path| ("PATH", path)))
            .stdin(Stdio::null())
            .output()
            .with_context(|| format!("cannot run {}", self.path.display()))?;
        let [printed, complaints] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let last_words = complaints
            .lines()
            .chain(printed.lines())
            .last()
            .unwrap_or_default();
        ensure!(
            output.status.success(),
            "cc-backend {} failed: {}",
            arguments.join(" "),
            text::cut(last_words, 400)
        );
        Ok(printed.into_owned())
    }

    /// Nobody can log in to an account without a password.
    fn add_account(&self, name: &str, roles: &str) -> Result<()> {
        self.run(&["-add-user", &format!("{name}:{roles}:")])
            .map(drop)
    }

    /// cc-backend takes a password only as an argument, which every user of the machine can see.
    /// So its hash goes straight into the database.
    pub fn add_administrator(&self, password: &str) -> Result<()> {
        self.add_account(ADMINISTRATOR, "admin")?;
        let hash = bcrypt::hash(password, bcrypt::DEFAULT_COST)?;
        let update = "UPDATE hpc_user SET password = ?1 WHERE username = ?2";
        let changed = Connection::open_with_flags(
            self.server.join(DATABASE),
            OpenFlags::SQLITE_OPEN_READ_WRITE,
        )
        .and_then(|database| database.execute(update, (hash, ADMINISTRATOR)))
        .with_context(|| format!("cannot set the administrator's password in {DATABASE}"))?;
        ensure!(changed == 1, "{DATABASE} has no account {ADMINISTRATOR}");
        Ok(())
    }

    /// It adds the holder's account if that is missing, and fails unless the token has the new key's signature.
    pub fn token_for(&self, holder: Holder, public_key: &[u8]) -> Result<String> {
        let make_token = || self.run(&["-jwt", holder.account()]);
        let printed = match make_token() {
            Ok(printed) => printed,
            Err(_) => {
                self.add_account(holder.account(), holder.roles())?;
                make_token()?
            }
        };
        let token = Token::inline(&printed).context("cc-backend -jwt has printed no token")?;
        ensure!(
            has_signed(public_key, &token)?,
            "cc-backend takes its keys from somewhere else than .env and config.json"
        );
        token.read()
    }
}
