//! The checks of the server.

use std::{net::IpAddr, sync::Arc};

use base::{
    config::{Server, Settings},
    sys::time,
};
use cockpit::{Api, Dialect, Failure, OutageCause, Way, hardware::topology::Topology};
use ledger::scheduler::Report;

use super::broker;

fn crosses_the_network_in_clear(url: &str) -> bool {
    let Ok(address) = url.parse::<http::Uri>() else {
        return false;
    };
    let host = address.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_this_machine =
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    address.scheme_str() == Some("http") && !is_this_machine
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
            "make a new token with cc-backend -jwt on the server that the URL names, for an account whose only role is api"
        }
        OutageCause::Certificate => {
            "put the host name of the certificate into the URL, and name your CA's or the server's certificate in ca_file (CCSYNC_CA_FILE)"
        }
        OutageCause::CaFile => {
            "the CA file, the client certificate and its key must be PEM files that the service can read"
        }
        OutageCause::ClientCertificate => "set a client certificate that the server accepts",
        OutageCause::BrokerDown | OutageCause::BrokerRefuses | OutageCause::NobodyListens => {
            "see the check named NATS"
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
pub fn examine(report: &mut Report, settings: &Server) -> Option<Arc<Topology>> {
    if crosses_the_network_in_clear(&settings.url) {
        report.warn(
            "tls",
            "tokens and users' scripts cross the network unencrypted",
            "switch TLS on, as the manual's security.md shows, and use https:// in the URL",
        );
    }
    let mut server = Api::connect(settings);
    let answers = server
        .dialect()
        .and_then(|dialect| Ok((dialect, server.cluster_names()?)));
    let (dialect, names) = match answers {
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
            format!("ccsync uses the API of ClusterCockpit {version}"),
        );
        report.pass("routes", "the server takes jobs by REST");
    }
    if !names.contains(&settings.cluster) {
        report.fail(
            "cluster",
            format!("the server has no cluster {:?}", settings.cluster),
            format!("set the cluster's name to one of: {}", names.join(", ")),
        );
        return None;
    }
    let topology = report.attempt(
        "cluster",
        server.topology(time::now()),
        "fix the nodes in the server's cluster.json",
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
            "ccsync tags its records, and a retention with omit-tagged user or all never removes a job that has one",
            "if the server has such a retention, unset tag_runs and tag_fields (CCSYNC_TAG_RUNS and CCSYNC_TAG_ATTRS)",
        );
    }
}
