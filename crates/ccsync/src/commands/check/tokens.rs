//! The checks of the three tokens, and of the keys that have signed them.

use std::{fs::File, io::ErrorKind, os::unix::fs::MetadataExt, path::Path};

use base::{
    config::{Claims, Holder, Settings, Token},
    sys::{
        time::{self, DAY},
        users,
    },
};
use cockpit::keys::{STOCK_KEYS, has_stock_signature, steps_to_new_keys};
use ledger::scheduler::Report;

const WARNING_BEFORE_EXPIRY: i64 = 14 * DAY;

enum RoleFault {
    Useless(String),
    Doubtful(String),
}

fn role_fault(holder: Holder, claims: &Claims) -> Option<RoleFault> {
    let roles = claims.roles.join(", ");
    if !claims.has_role("api") {
        return Some(RoleFault::Useless(format!("its roles ({roles}) lack api")));
    }
    match holder {
        Holder::Bridge if claims.roles.len() > 1 && !claims.has_role("admin") => {
            Some(RoleFault::Doubtful(format!(
                "from 1.4 the server refuses its roles ({roles}): api must be alone, or with admin"
            )))
        }
        Holder::Watch if !claims.has_role("support") && !claims.has_role("admin") => {
            Some(RoleFault::Useless(format!(
                "its roles ({roles}) lack support, so it cannot read other users' running jobs"
            )))
        }
        Holder::Collectors if claims.can_read_all_jobs() => Some(RoleFault::Useless(format!(
            "with its roles ({roles}), every node could read all users' scripts"
        ))),
        _ => None,
    }
}

fn examine_file(report: &mut Report, check: &'static str, path: &Path) -> Option<()> {
    let permissions = format!(
        "chown root:{} {1} && chmod 640 {1}",
        users::own_name(),
        path.display()
    );
    let is_denied =
        File::open(path).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
    let remedy = if is_denied {
        &permissions
    } else {
        "put the token into that file"
    };
    report.attempt(check, Token::File(path.into()).read(), remedy)?;
    if path.metadata().is_ok_and(|about| about.mode() & 0o004 != 0) {
        report.warn(
            check,
            format!("every user may read {}", path.display()),
            permissions,
        );
    }
    Some(())
}

fn examine_token(report: &mut Report, holder: Holder, token: &Token) -> Option<()> {
    let check = holder.file_name();
    if let Token::File(path) = token {
        examine_file(report, check, path)?;
    }
    let mut remedy = holder.how_to_make_a_token();
    if holder == Holder::Collectors {
        remedy +=
            "; then run ccsync cockpit-config again, and give the nodes the new collector.json";
    }
    let claims = report.attempt(check, token.claims(), &remedy)?;
    let seconds_left = claims
        .exp
        .map(|time| (time as i64).saturating_sub(time::now()));
    match (role_fault(holder, &claims), seconds_left) {
        (Some(RoleFault::Useless(fault)), _) => report.fail(check, fault, remedy),
        (_, Some(left)) if left <= 0 => {
            report.fail(
                check,
                format!("it expired {} ago", time::length(left.saturating_neg())),
                remedy,
            );
        }
        (Some(RoleFault::Doubtful(fault)), _) => report.warn(check, fault, remedy),
        (None, Some(left)) if left < WARNING_BEFORE_EXPIRY => {
            report.warn(
                check,
                format!("it expires in {}", time::length(left)),
                remedy,
            );
        }
        (None, Some(left)) => report.pass(
            check,
            format!("it has the right role, and expires in {} days", left / DAY),
        ),
        (None, None) => report.pass(check, "it has the right role, and never expires"),
    }
    (!report.has_failed(check)).then_some(())
}

/// `None` if the bridge's token is of no use, so that the server cannot be asked.
pub fn examine(report: &mut Report, settings: &Settings) -> Option<()> {
    let own = settings.token()?;
    if matches!(has_stock_signature(&own), Ok(true)) {
        report.fail("keys", STOCK_KEYS, steps_to_new_keys(&settings.invocation));
    }
    let usable = examine_token(report, Holder::Bridge, &own);
    for holder in [Holder::Watch, Holder::Collectors] {
        if let Some(token) = settings.token_of(holder) {
            examine_token(report, holder, &token);
        }
    }
    usable
}
