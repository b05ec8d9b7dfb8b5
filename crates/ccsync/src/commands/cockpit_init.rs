//! `ccsync cockpit-init`

use std::{net::SocketAddr, path::PathBuf};

use base::exit::Result;
use setup::cockpit_init::{self, Installation, Options};

use super::{Answer, Report, Text};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The server's directory, which must be new or empty
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// The cc-backend program [default: the one in DIR, or else in PATH]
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
    /// The certificate's key, if it is in a separate file
    #[arg(long, value_name = "FILE", requires = "certificate")]
    key: Option<PathBuf>,
    /// For an existing server: give it new keys and tokens, which revokes all its old tokens and sessions
    #[arg(long, conflicts_with_all = ["user", "host", "listen", "certificate"])]
    new_keys: bool,
}

impl Arguments {
    fn options(&self) -> Options {
        Options {
            directory: self.directory.clone(),
            program: self.program.clone(),
            user: self.user.clone(),
            host: self.host.clone(),
            listen: self.listen,
            certificate: self.certificate.clone(),
            key: self.key.clone(),
            new_keys: self.new_keys,
        }
    }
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

pub fn run(arguments: &Arguments) -> Result<Answer<Installation>> {
    cockpit_init::run(&arguments.options()).map(Answer::well)
}
