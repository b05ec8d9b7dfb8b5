//! `ccsync cockpit-init`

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
use super::{Answer, Report, Text};

/// What the machine of ccsync needs from the server's.
const HANDOVER: &str = "for-ccsync";
const PASSWORD: &str = "admin-password";
const UNIT: &str = "cc-backend.service";

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The server's directory, which must be new or empty
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// The cc-backend program [default: that in DIR, or in PATH]
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// The user that the server runs as [default: for root a new user clustercockpit, otherwise yourself]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// The names or addresses under which others reach the server; the first goes into its URL [default: this machine's name]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    host: Vec<String>,
    /// The address and port that the server listens on
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "0.0.0.0:8443")]
    listen: SocketAddr,
    /// Your site's certificate for the server, as PEM [default: a self-signed one]
    #[arg(long, value_name = "FILE")]
    certificate: Option<PathBuf>,
    /// The certificate's key, if that is in another file
    #[arg(long, value_name = "FILE", requires = "certificate")]
    key: Option<PathBuf>,
    /// For a server that is there: give it new keys and tokens, which ends all its tokens and sessions
    #[arg(long, conflicts_with_all = ["user", "host", "listen", "certificate"])]
    new_keys: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Installation {
    directory: PathBuf,
    /// `None` for a server that was there.
    url: Option<String>,
    next_steps: Vec<String>,
}

impl Report for Installation {
    fn write(&self, text: &mut Text) {
        let directory = self.directory.display();
        text.line(match self.url {
            Some(_) => format!(
                "{directory} has a private ClusterCockpit, with its own keys, TLS and three tokens."
            ),
            None => format!("The server in {directory} has new keys and three new tokens."),
        });
        text.line("\nThe next steps:");
        for (index, step) in self.next_steps.iter().enumerate() {
            text.line(format!("{}. {step}", index + 1));
        }
    }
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
                "Copy {server}/{HANDOVER} to the scheduler's machine, and install its files as start-slurm.md or start-htcondor.md shows. They are secret."
            ),
            "Run ccsync cockpit-config there, and bring its cluster.json and uiConfig.json here."
                .into(),
            format!(
                "Start the server: install -m 644 {server}/{UNIT} /etc/systemd/system/ && systemctl enable --now cc-backend"
            ),
            format!(
                "Open {url}, and log in as {} with the password in {server}/{PASSWORD}.",
                program::ADMINISTRATOR
            ),
        ]
    }
}

fn hosts(arguments: &Arguments) -> anyhow::Result<Vec<String>> {
    let mut hosts = Vec::from_iter(arguments.host.iter().map(|host| host.trim().to_owned()));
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
    Err(Exit::Usage.saying(format!("{name} is not empty, and nothing in it was changed; choose a new directory, or use --new-keys for a server that is there")))
}

fn plan<'a>(server: &'a Path, arguments: &Arguments) -> Result<Plan<'a>> {
    let program = Program::find(arguments.program.as_deref(), server).or_exit(Exit::NoInput)?;
    let hosts = hosts(arguments).or_exit(Exit::Usage)?;
    let certificate = match &arguments.certificate {
        Some(path) => Certificate::of_site(path, arguments.key.as_ref().unwrap_or(path), &hosts[0]),
        None => Certificate::self_signed(&hosts),
    };
    let certificate = certificate.or_exit(Exit::BadData)?;
    let server_path = templates::plain_path(server).or_exit(Exit::Usage)?;
    let program_path = templates::plain_path(&program.path).or_exit(Exit::Usage)?;
    let user =
        account::for_the_server(arguments.user.as_deref(), server).or_exit(Exit::NoPermission)?;
    Ok(Plan {
        unit: templates::unit(server_path, program_path, &user.name, arguments.listen),
        url: url_of(&hosts[0], arguments.listen.port()),
        listen: arguments.listen,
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

fn create(server: &Path, arguments: &Arguments) -> Result<Installation> {
    check_is_new(server)?;
    let plan = plan(server, arguments)?;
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

fn give_new_keys(server: &Path, arguments: &Arguments) -> Result<Installation> {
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
    let program = Program::find(arguments.program.as_deref(), server).or_exit(Exit::NoInput)?;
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
            "Run ccsync cockpit-config there, and give each node the new collector.json.".into(),
            "Run ccsync resend --yes, which adds the scripts that were withheld.".into(),
        ],
    })
}

pub fn run(arguments: &Arguments) -> Result<Answer<Installation>> {
    let mut server = std::path::absolute(&arguments.directory)?;
    if server.exists() {
        server = server.canonicalize()?;
    }
    let installation = if arguments.new_keys {
        give_new_keys(&server, arguments)?
    } else {
        create(&server, arguments)?
    };
    Ok(Answer::well(installation))
}
