//! The checks of the token and the server.

use std::{fs::File, io::ErrorKind, os::unix::fs::MetadataExt};

use super::broker;
use crate::{
    cockpit::{Api, Dialect, Failure, OutageCause, Way},
    config::{Server, Settings, Token},
    hardware::topology::Topology,
    scheduler::Report,
    sys::{
        time::{self, DAY},
        users,
    },
};

const NEW_TOKEN: &str =
    "on the server: cc-backend -add-user bridge:api:PASSWORD; cc-backend -jwt bridge";

fn token(report: &mut Report, token: &Token) -> Option<()> {
    let user = users::own_name();
    if let Token::File(path) = token {
        let remedy = format!("chown root:{user} {0} && chmod 640 {0}", path.display());
        let is_denied =
            File::open(path).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        report.attempt(
            "token",
            token.read(),
            if is_denied {
                &remedy
            } else {
                "put the token into that file"
            },
        )?;
        if path.metadata().is_ok_and(|about| about.mode() & 0o004 != 0) {
            report.warn(
                "token",
                format!("every user may read {}", path.display()),
                remedy,
            );
        }
    }
    let claims = report.attempt("token", token.claims(), NEW_TOKEN)?;
    let has = |role: &str| claims.roles.iter().any(|other| other == role);
    let roles = claims.roles.join(", ");
    let left = claims
        .exp
        .map(|time| (time as i64).saturating_sub(time::now()));
    match left {
        _ if !has("api") => {
            report.fail("token", format!("its roles ({roles}) lack api"), NEW_TOKEN)
        }
        Some(left @ ..=0) => report.fail(
            "token",
            format!("it expired {} ago", time::length(left.saturating_neg())),
            NEW_TOKEN,
        ),
        _ if claims.roles.len() > 1 && !has("admin") => {
            report.warn("token", format!("from 1.4 the server refuses its roles ({roles}): api must be alone, or with admin"), NEW_TOKEN);
        }
        Some(left) if left < 14 * DAY => report.warn(
            "token",
            format!("it expires in {}", time::length(left)),
            NEW_TOKEN,
        ),
        Some(left) => report.pass(
            "token",
            format!("it has the right role, and expires in {} days", left / DAY),
        ),
        None => report.pass("token", "it has the right role, and never expires"),
    }
    if report.has_failed("token") {
        None
    } else {
        Some(())
    }
}

fn remedy_for(failure: &Failure) -> &'static str {
    let cause = match failure {
        Failure::Outage(cause, _) => *cause,
        Failure::Later(..) | Failure::Refused(_) => OutageCause::OtherAnswer,
    };
    match cause {
        OutageCause::AddressNotAllowed => {
            "add this machine's address to api-allowed-ips (1.4: apiAllowedIPs) in the server's config.json"
        }
        OutageCause::NoAllowedAddresses => "set apiAllowedIPs in the server's config.json",
        OutageCause::TokenFile => "put the token into that file",
        OutageCause::TokenRefused => {
            "make the token on this very server, for a user whose only role is api"
        }
        OutageCause::Certificate => {
            "use the name in the certificate, and set the CA file to your site's CA"
        }
        OutageCause::CaFile => {
            "the CA file, the client certificate and its key must be PEM files that the service can read"
        }
        OutageCause::ClientCertificate => "set a client certificate that the server accepts",
        OutageCause::BrokerDown | OutageCause::BrokerRefuses | OutageCause::NobodyListens => {
            "see the check of NATS"
        }
        OutageCause::Throttled => "wait, or raise the limit of the proxy in front of the server",
        OutageCause::Redirect => "set the URL that the redirect leads to",
        OutageCause::PlainPort => "that port does not speak TLS: try http:// in the URL",
        OutageCause::NoAnswer => "check the URL, the firewall, and that cc-backend is running",
        OutageCause::UnknownCluster | OutageCause::RouteMissing | OutageCause::OtherAnswer => {
            "set the URL to the address of ClusterCockpit's start page"
        }
    }
}

/// Returns the cluster's topology.
pub fn examine(report: &mut Report, settings: &Server) -> Option<Topology> {
    token(report, &settings.token)?;
    let mut server = Api::connect(settings);
    let answers = server
        .dialect()
        .and_then(|dialect| Ok((dialect, server.clusters()?)));
    let (dialect, clusters) = match answers {
        Ok(answers) => answers,
        Err(failure) => {
            report.fail("server", &failure, remedy_for(&failure));
            return None;
        }
    };
    report.pass(
        "server",
        format!("{} answers, and accepts the token", settings.url),
    );
    let nats = "set nats_url (CCSYNC_NATS_URL) to the server's broker, or remove api-subjects from the server's config.json";
    if let (Ok(Way::Nats), Some(broker)) = (server.way(), server.broker()) {
        broker::server_subject(report, broker);
    } else if let Some(is_from_14) = report.attempt("routes", server.probe_start_route(), nats) {
        let version = match (dialect, is_from_14) {
            (Dialect::From15, _) => "1.5",
            (Dialect::Before15, true) => "1.4",
            (Dialect::Before15, false) => "1.3",
        };
        report.pass(
            "dialect",
            format!("requests are sent as ClusterCockpit {version} takes them"),
        );
        report.pass("routes", "jobs are taken by REST");
    }
    let names = Vec::from_iter(clusters.iter().map(|cluster| cluster.name.as_str())).join(", ");
    let Some(cluster) = clusters
        .into_iter()
        .find(|cluster| cluster.name == settings.cluster)
    else {
        report.fail(
            "cluster",
            format!("the server has no cluster {:?}", settings.cluster),
            format!("set the cluster's name to one of: {names}"),
        );
        return None;
    };
    let topology = report.attempt(
        "cluster",
        Topology::new(cluster),
        "mend the nodes in the server's cluster.json",
    )?;
    report.pass("cluster", format!("the server knows {}", settings.cluster));
    Some(topology)
}

pub fn tags(report: &mut Report, settings: &Settings) {
    let has_site_tags =
        !settings.slurm.tag_fields.is_empty() || !settings.htcondor.tag_attributes.is_empty();
    if settings.tag_runs || has_site_tags {
        report.warn(
            "tags",
            "records get tags of ours, and a retention with omit-tagged user or all never removes a job that has one",
            "if the server has such a retention, unset tag_runs and tag_fields (CCSYNC_TAG_RUNS and CCSYNC_TAG_ATTRS)",
        );
    }
}
