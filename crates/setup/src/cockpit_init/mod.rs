//! Sets up a private ClusterCockpit, or gives an existing one new keys.

mod account;
mod certificate;
mod directory;
mod keys;
mod program;
mod templates;

use std::{
    fs,
    net::{Ipv6Addr, SocketAddr},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use base::{
    config::Holder,
    exit::{Exit, OrExit, Result},
    sys::users,
};
use nix::unistd::User;
use rustls::pki_types::ServerName;
use serde::Serialize;

use self::{certificate::Certificate, program::Program};

/// What the machine of ccsync needs from the server's.
const HANDOVER: &str = "for-ccsync";
const PASSWORD: &str = "admin-password";
const UNIT: &str = "cc-backend.service";

/// `ccsync cockpit-init --help` describes them.
pub struct Options {
    pub directory: PathBuf,
    pub program: Option<PathBuf>,
    pub user: Option<String>,
    pub host: Vec<String>,
    pub listen: SocketAddr,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub new_keys: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Installation {
    pub directory: PathBuf,
    /// `None` for a server that was there.
    pub url: Option<String>,
    pub next_steps: Vec<String>,
}

/// All that is decided before a file is written.
struct Plan<'a> {
    server: &'a Path,
    program: Program<'a>,
    user: User,
    listen: SocketAddr,
    url: String,
    certificate: Certificate,
    unit: String,
}

fn write_tokens(server: &Path, program: &Program, public_key: &[u8]) -> anyhow::Result<()> {
    for holder in Holder::ALL {
        let token = program.token_for(holder, public_key)?;
        directory::write(
            server,
            &format!("{HANDOVER}/{}", holder.file_name()),
            &(token + "\n"),
        )?;
    }
    Ok(())
}

impl Plan<'_> {
    fn carry_out(&self) -> anyhow::Result<()> {
        let write = |name: &str, content: &str| directory::write(self.server, name, content);
        self.program.run(&["-init"])?;
        let public_key = keys::replace_in(self.server)?;
        let stock_config = directory::read(self.server, "config.json")?;
        write(
            "config.json",
            &templates::config(&stock_config, self.listen)?,
        )?;
        write(templates::PAGE_SETTINGS, "{}\n")?;
        write(templates::CERTIFICATE, &self.certificate.chain)?;
        write(templates::KEY, &self.certificate.key)?;
        write(UNIT, &self.unit)?;

        let password = keys::random_password()?;
        self.program.add_administrator(&password)?;
        write(PASSWORD, &(password + "\n"))?;
        write_tokens(self.server, &self.program, &public_key)?;
        write(&format!("{HANDOVER}/cockpit.pem"), &self.certificate.chain)?;
        write(
            &format!("{HANDOVER}/slurm-sync.toml"),
            &templates::slurm_settings(&self.url),
        )?;
        write(
            &format!("{HANDOVER}/51-ccsync-server.conf"),
            &templates::htcondor_settings(&self.url),
        )?;
        directory::hand_over(self.server, &self.user)
            .with_context(|| format!("cannot give the files to the user {}", self.user.name))
    }

    fn next_steps(&self) -> Vec<String> {
        let (server, url) = (self.server.display(), &self.url);
        vec![
            format!(
                "Copy {server}/{HANDOVER} to the scheduler's machine. Its tokens are secret."
            ),
            "Go on with step 2 of start-slurm.md or start-htcondor.md, which the packages install in /usr/share/doc/ccsync/docs. Their step 3 starts the server."
                .into(),
            format!(
                "Then open {url}, and log in as {} with the password in {server}/{PASSWORD}.",
                program::ADMINISTRATOR
            ),
        ]
    }
}

fn hosts(options: &Options) -> anyhow::Result<Vec<String>> {
    let mut hosts = Vec::from_iter(options.host.iter().map(|host| host.trim().to_owned()));
    if hosts.is_empty() {
        hosts.push(nix::unistd::gethostname()?.to_string_lossy().into());
    }
    for host in &hosts {
        ServerName::try_from(host.as_str()).with_context(|| {
            format!("{host:?} is neither a host name nor an address; give one with --host")
        })?;
    }
    Ok(hosts)
}

fn url_of(host: &str, port: u16) -> String {
    match host.parse::<Ipv6Addr>() {
        Ok(address) => format!("https://[{address}]:{port}"),
        Err(_) => format!("https://{host}:{port}"),
    }
}

fn check_is_new(server: &Path) -> Result<()> {
    if !server.exists() {
        return Ok(());
    }
    let name = server.display();
    let contents = directory::contents(server)
        .with_context(|| format!("cannot use {name}"))
        .or_exit(Exit::Io)?;
    if contents.is_empty() {
        return Ok(());
    }
    Err(Exit::Usage.saying(format!("{name} is not empty, and nothing in it was changed; choose a new directory, or use --new-keys for an existing server")))
}

fn plan<'a>(server: &'a Path, options: &Options) -> Result<Plan<'a>> {
    let program = Program::find(options.program.as_deref(), server).or_exit(Exit::NoInput)?;
    let hosts = hosts(options).or_exit(Exit::Usage)?;
    let certificate = match &options.certificate {
        Some(path) => Certificate::of_site(path, options.key.as_ref().unwrap_or(path), &hosts[0]),
        None => Certificate::self_signed(&hosts),
    };
    let certificate = certificate.or_exit(Exit::BadData)?;
    let server_path = templates::plain_path(server).or_exit(Exit::Usage)?;
    let program_path = templates::plain_path(&program.path).or_exit(Exit::Usage)?;
    let user =
        account::for_the_server(options.user.as_deref(), server).or_exit(Exit::NoPermission)?;
    Ok(Plan {
        unit: templates::unit(server_path, program_path, &user.name, options.listen),
        url: url_of(&hosts[0], options.listen.port()),
        listen: options.listen,
        server,
        program,
        user,
        certificate,
    })
}

fn warn_if_out_of_reach(user: &User, path: &Path) {
    if let Err(cause) = users::with_files_of(user.uid.as_raw(), || path.metadata()) {
        log::warn!(
            "the server will not start until the user {} can reach {}: {cause}",
            user.name,
            path.display()
        );
    }
}

fn create(server: &Path, options: &Options) -> Result<Installation> {
    check_is_new(server)?;
    let plan = plan(server, options)?;
    fs::create_dir_all(server)
        .and_then(|()| directory::take_over(&server.canonicalize()?))
        .with_context(|| format!("cannot create {}", server.display()))
        .or_exit(Exit::Io)?;
    // Until now, its owner could have added something.
    check_is_new(server)?;
    if let Err(cause) = plan.carry_out() {
        directory::empty(server)?;
        return Err(
            Exit::Unavailable.saying(cause.context(format!("{} is empty again", server.display())))
        );
    }
    warn_if_out_of_reach(&plan.user, server);
    warn_if_out_of_reach(&plan.user, &plan.program.path);
    Ok(Installation {
        directory: server.into(),
        next_steps: plan.next_steps(),
        url: Some(plan.url),
    })
}

fn give_new_keys(server: &Path, options: &Options) -> Result<Installation> {
    let name = server.display();
    let config = server.join("config.json").metadata();
    let config = config
        .with_context(|| format!("{name} has no config.json of a server"))
        .or_exit(Exit::NoInput)?;
    // The new files must be the server's, and no link of its user may lead root elsewhere.
    let owner = match users::controlling_uid(server) {
        users::ROOT => config.uid(),
        uid => uid,
    };
    users::give_up_root(owner)?;
    let program = Program::find(options.program.as_deref(), server).or_exit(Exit::NoInput)?;
    program.run(&["-version"]).or_exit(Exit::Unavailable)?;
    directory::close_to_others(server)
        .with_context(|| format!("cannot make {name} private"))
        .or_exit(Exit::NoPermission)?;
    let public_key = keys::replace_in(server).or_exit(Exit::BadData)?;
    write_tokens(server, &program, &public_key).or_exit(Exit::Unavailable)?;
    Ok(Installation {
        directory: server.into(),
        url: None,
        next_steps: vec![
            "Restart cc-backend. Until then it accepts the old tokens, and not the new ones."
                .into(),
            format!(
                "Install the three tokens in {name}/{HANDOVER} on the scheduler's machine, as security.md shows."
            ),
            "Run ccsync cockpit-config there, and give each node the new file of its subcluster as collector.json.".into(),
            "Run ccsync resend --yes, which adds the scripts that were withheld.".into(),
        ],
    })
}

pub fn run(options: &Options) -> Result<Installation> {
    let mut server = std::path::absolute(&options.directory)?;
    if server.exists() {
        server = server.canonicalize()?;
    }
    if options.new_keys {
        give_new_keys(&server, options)
    } else {
        create(&server, options)
    }
}
