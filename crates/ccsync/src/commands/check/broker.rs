//! The checks of the NATS broker and its subjects. They publish only comments, which consumers skip.

use std::os::unix::fs::MetadataExt;

use base::config::{Secret, Settings};
use cockpit::{Broker, Failure, Nats, OutageCause};
use ledger::scheduler::Report;

fn listeners(report: &mut Report, broker: &mut dyn Broker, subject: &str) -> Option<bool> {
    let heard = broker.may_have_listeners(subject);
    let remedy = match heard {
        Err(Failure::Outage(OutageCause::BrokerRefuses, _)) => {
            "check the NATS login and the TLS files, and allow that NATS user to publish on the subject"
        }
        _ => "check the NATS URL, the firewall, and that the broker is running",
    };
    report.attempt("nats", heard, remedy)
}

pub fn examine(report: &mut Report, settings: &Settings) {
    let nats = &settings.nats;
    if !nats.is_on() {
        return;
    }
    for secret in nats.secrets() {
        if let Secret::File(path) = secret
            && path.metadata().is_ok_and(|about| about.mode() & 0o004 != 0)
        {
            report.warn(
                "nats",
                format!("every user may read {}", path.display()),
                format!("chmod o-r {}", path.display()),
            );
        }
    }
    let subject = &nats.subject;
    match listeners(
        report,
        &mut Nats::new(nats, &settings.tls, settings.timeout),
        subject,
    ) {
        Some(true) => report.pass("nats", format!("the broker takes events on {subject}")),
        Some(false) => report.warn(
            "nats",
            format!("the broker takes events on {subject}, but nobody listens there"),
            "start the consumers, or set nats_subject (CCSYNC_NATS_SUBJECT) to the subject that they listen on",
        ),
        None => {}
    }
}

/// For a server that takes jobs by NATS.
pub fn server_subject(report: &mut Report, broker: &mut dyn Broker) {
    if report.has_failed("nats") {
        return;
    }
    let subject = broker.settings().server_subject().to_owned();
    if broker.settings().server_hears_the_events() {
        report.warn(
            "nats",
            format!("the server shares {subject} with the consumers of events, so the consumers take back-fills, resends and retries for new jobs, and hear of a stop only after the server has listed the job"),
            "give the server a subject-job-event of its own, and set nats_server_subject (CCSYNC_NATS_SERVER_SUBJECT) to it",
        );
    }
    match listeners(report, broker, &subject) {
        Some(true) => report.pass("routes", format!("the server takes jobs by NATS, and somebody listens on {subject}")),
        Some(false) => report.fail(
            "routes",
            format!("the server takes jobs by NATS, but nobody listens on {subject}"),
            "set nats_server_subject (CCSYNC_NATS_SERVER_SUBJECT) to the server's subject-job-event; restart a server that was started while the broker was down",
        ),
        None => {}
    }
}
