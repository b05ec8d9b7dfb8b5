//! `ccsync check` names each typical mistake on the server's side. That needs no scheduler.

use crate::support::{
    json_list,
    model::{CLUSTER_JSON, Version::V15, error},
    probes::{node, site_with_nodes},
    receiver::{Fault, Receiver},
    saved::Site,
    token,
};

/// Asserts that after the mistake exactly this check fails, for this cause, and with this remedy.
#[track_caller]
fn assert_named(make_mistake: impl Fn(&Receiver, &Site), check: &str, cause: &str, remedy: &str) {
    let receiver = Receiver::stand_in(V15, None);
    let site = site_with_nodes(&receiver.url, &[node("n01", 8, 0)]);
    let failures = || {
        let mut findings = json_list(&site.ccsync("check --json").1);
        findings.retain(|finding| finding["result"] == "failed");
        findings
    };
    assert_eq!(failures(), Vec::<serde_json::Value>::new());
    make_mistake(&receiver, &site);
    let [failure] = &failures()[..] else {
        panic!("{:?}", failures())
    };
    let says = |key: &str, words| failure[key].as_str().unwrap().contains(words);
    assert!(
        failure["check"] == check && says("message", cause) && says("remedy", remedy),
        "{failure}"
    );
}

fn rename_node(receiver: &Receiver, name: &str) {
    let renamed = CLUSTER_JSON.replace("n[01-04]", name);
    receiver.front().model().cluster = serde_json::from_str(&renamed).unwrap();
}

#[test]
fn a_server_that_cannot_be_reached() {
    assert_named(
        |server, _| server.set_fault(Fault::Down),
        "server",
        "no answer from",
        "firewall",
    );
    let wrong_path = |server: &Receiver, site: &Site| {
        site.edit_config(&server.url, &format!("{}/cockpit", server.url))
    };
    assert_named(wrong_path, "server", "HTTP 404", "start page");
    assert_named(
        |_, site| site.edit_config("http:", "https:"),
        "server",
        "no answer from",
        "http://",
    );
    let unknown_address =
        |server: &Receiver, _: &Site| server.set_fault(Fault::Answers(error(401, "unknown ip")));
    assert_named(unknown_address, "server", "unknown ip", "api-allowed-ips");
}

#[test]
fn a_token_that_is_of_no_use() {
    for (token, check, cause, remedy) in [
        (
            token::with(&["api"], -90_000),
            "token",
            "expired 1d 1h ago",
            "-jwt",
        ),
        (
            token::with(&["user"], 9999),
            "token",
            "(user) lack api",
            "-jwt",
        ),
        (
            token::good() + "A",
            "server",
            "signature is invalid",
            "on the server that the URL names",
        ),
    ] {
        assert_named(
            |_, site| drop(site.write("token", &token)),
            check,
            cause,
            remedy,
        );
    }
}

#[test]
fn a_server_that_takes_jobs_only_by_nats() {
    assert_named(
        |server, _| server.front().model().nats_only = true,
        "routes",
        "NATS",
        "CCSYNC_NATS_URL",
    );
}

#[test]
fn a_cluster_or_a_host_that_the_server_lacks() {
    assert_named(
        |_, site| site.edit_config("'lab'", "'Lab'"),
        "cluster",
        "no cluster \"Lab\"",
        "one of: lab",
    );
    assert_named(
        |server, _| rename_node(server, "other"),
        "hosts",
        "in no subcluster: n01",
        "cluster.json",
    );
    assert_named(
        |server, _| rename_node(server, "N1"),
        "hosts",
        "the server calls n01 N1",
        "cluster.json",
    );
}
