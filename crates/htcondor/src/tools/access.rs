//! What to do when HTCondor's daemons do not let our user in.
//!
//! The commands run as `condor`, and so cannot read the tokens in the system's directory, which are root's.

use anyhow::anyhow;
use base::sys::users;

/// What the commands print when they cannot authenticate, or when the daemon denies them.
const MARKS: [&str; 3] = ["AUTHENTICATE:100", "SECMAN:2010", "PERMISSION DENIED"];

pub fn is_a_refusal(message: &str) -> bool {
    MARKS.iter().any(|mark| message.contains(mark))
}

/// The shell command with which root gives `user` a token that can only read.
fn token_command(user: &str) -> String {
    format!(
        "condor_token_create -identity condor@$(condor_config_val TRUST_DOMAIN) -authz READ | runuser -u {user} -- sh -c 'umask 077; mkdir -p ~/.condor/tokens.d; cat >~/.condor/tokens.d/ccsync'"
    )
}

pub fn remedy() -> String {
    let user = users::own_name();
    format!(
        "{user} needs an IDTOKEN that may read; as root, with the pool's signing key, run: {}",
        token_command(&user)
    )
}

/// For the errors of all commands but `check`, which prints the remedy itself.
pub fn with_hint(error: anyhow::Error) -> anyhow::Error {
    if !is_a_refusal(&format!("{error:#}")) {
        return error;
    }
    anyhow!("{error:#}; HTCondor wants a token, and ccsync check prints the command that makes one")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_the_command_that_check_prints() {
        let manual = include_str!("../../../../docs/htcondor.md");
        assert!(
            manual
                .replace("|\n  ", "| ")
                .contains(&token_command("condor"))
        );
    }

    #[test]
    fn only_a_refusal_gets_the_hint() {
        let errors = [
            "AUTHENTICATE:1003:Failed to authenticate",
            "CEDAR:6001:Failed to connect",
        ];
        let has_hint = errors.map(|text| with_hint(anyhow!(text)).to_string().contains("token"));
        assert_eq!(has_hint, [true, false]);
    }
}
