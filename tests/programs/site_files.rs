//! `cockpit-config` on the files and the server that a site has already.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use crate::support::{
    self,
    model::Version::V15,
    probes::{NO_SERVER, configure, node, nodes_by_subcluster, probe, read, site_with_nodes},
    receiver::Receiver,
    saved::Site,
};

fn site_with_one_node() -> Site {
    site_with_nodes(NO_SERVER, &[node("n1", 4, 0)])
}

fn try_to_configure(site: &Site) -> (i32, String, String) {
    configure(
        site,
        &probe("n1", 4, 0),
        "--collector-url https://cockpit.test",
    )
}

/// The report and the warnings.
fn configure_one_node(site: &Site) -> (String, String) {
    let (code, report, warnings) = try_to_configure(site);
    assert_eq!(code, 0, "{warnings}");
    (report, warnings)
}

fn text(site: &Site, name: &str) -> String {
    fs::read_to_string(site.0.path().join(name)).unwrap()
}

#[test]
fn the_sites_values_and_their_order_stay_and_the_old_file_is_kept() {
    let site = site_with_one_node();
    let old = r#"{
    "router": {"interval_timestamp": false, "add_tags": [{"key": "cluster", "value": "other", "if": "*"}]},
    "main": {"interval": "30s", "duration": "10s"},
    "collectors": {"likwid": {"access_mode": "perf_event"}}
}"#;
    site.write("collector.json", old);
    site.write("uiConfig.json", r#"{"job-view": {"show-roofline": true}}"#);
    let (report, warnings) = configure_one_node(&site);

    let new = text(&site, "collector.json");
    let places = [
        "\"router\"",
        "interval_timestamp",
        "add_tags",
        r#""main": {"interval": "30s", "duration": "10s"}"#,
        "likwid",
        "cpustat",
        "sinks",
    ]
    .map(|words| new.find(words).unwrap());
    assert!(places.is_sorted(), "{new}");
    let router = read(&site, "collector-c4.json")["router"].take();
    assert_eq!(router["interval_timestamp"], false);
    assert_eq!(router["process_messages"]["add_tags_if"], json!([]));
    assert!(
        warnings.contains("the tag cluster stays \"other\""),
        "{warnings}"
    );
    assert_eq!(
        read(&site, "uiConfig.json")["job-view"]["show-roofline"],
        true
    );
    assert_eq!(
        read(&site, "cluster.json")["metricConfig"][0]["timestep"],
        30
    );
    assert!(report.contains("collector.json.old1"), "{report}");
    assert_eq!(text(&site, "collector.json.old1"), old);

    configure(
        &site,
        &probe("n1", 4, 0),
        "--collector-url https://second.test",
    );
    assert_eq!(text(&site, "collector.json.old1"), old);
    assert_eq!(text(&site, "collector.json.old2"), new);
}

#[test]
fn a_new_token_is_not_shown_and_others_cannot_read_it() {
    let site = site_with_one_node();
    site.edit_config(
        "cluster =",
        "collector_token_file = 'collectors'\ncluster =",
    );
    site.write("collector.json", "{}");
    for lifetime in [86_400, 99_000] {
        let token = support::token::with(&["api", "user"], lifetime);
        site.write("collectors", &token);
        let (report, _) = configure_one_node(&site);
        assert!(
            report.contains("jwt") && !report.contains("eyJ"),
            "{report}"
        );
        for name in ["collector.json", "collector-c4.json"] {
            assert_eq!(read(&site, name)["sinks"]["cockpit"]["jwt"], token);
            let about = fs::metadata(site.0.path().join(name)).unwrap();
            assert_eq!(about.permissions().mode() & 0o007, 0);
        }
    }
}

#[test]
fn additions_go_into_the_files_that_hold_the_collectors_parts() {
    let site = site_with_one_node();
    let main = json!({"main": {"interval": "60s", "duration": "1s"}, "sinks-file": "/etc/collector/sinks.json", "collectors-file": "collectors.json", "router-file": "./router.json"});
    site.write("collector.json", &main.to_string());
    site.write("collectors.json", r#"{"ibstat": {}}"#);
    site.write(
        "router.json",
        r#"{"process_messages": {"delete_meta_if": [{"key": "unit", "if": "true"}]}}"#,
    );
    let (code, _, complaint) = try_to_configure(&site);
    assert!(
        code == 65 && complaint.contains("sinks.json; copy that file there"),
        "{complaint}"
    );
    assert!(!site.0.path().join("cluster.json").exists());

    site.write("sinks.json", r#"{"archive": {"type": "stdout"}}"#);
    let (_, warnings) = configure_one_node(&site);
    assert!(warnings.contains("cannot be converted to GB"), "{warnings}");
    assert_eq!(read(&site, "collector.json"), main);
    assert_eq!(read(&site, "sinks.json")["cockpit"]["type"], "http");
    let part = |name| read(&site, &format!("{name}.json"));
    assert_eq!(
        read(&site, "collector-c4.json"),
        json!({"main": main["main"], "sinks": part("sinks"), "collectors": part("collectors"), "router": part("router")})
    );
    assert_eq!(
        part("collectors"),
        json!({"ibstat": {}, "cpustat": {}, "loadavg": {}, "memstat": {}})
    );

    site.write(
        "collector.json",
        r#"{"sinks": {}, "sinks-file": "sinks.json"}"#,
    );
    let (code, _, complaint) = try_to_configure(&site);
    assert!(
        code == 65 && complaint.contains("both sinks and sinks-file"),
        "{complaint}"
    );
}

#[test]
fn a_corrected_topology_keeps_unknown_keys_and_shows_both_values() {
    let site = site_with_one_node();
    let topology = json!({"socket": [[0, 1]], "filesystems": [{"id": "home"}]});
    let old = json!({"name": "old", "nodes": "n1", "processorType": "Our words", "socketsPerNode": 1, "topology": topology});
    site.write("cluster.json", &json!({"subClusters": [old]}).to_string());
    let (report, _) = configure_one_node(&site);
    for change in [
        "subClusters[old].socketsPerNode was 1, and is now 2",
        "subClusters[old].topology.socket was [[0,1]], and is now [[0,2,4,6],[1,3,5,7]]",
    ] {
        assert!(report.contains(change), "{report}");
    }
    let new = read(&site, "cluster.json")["subClusters"][0].take();
    assert_eq!(new["topology"]["filesystems"], topology["filesystems"]);
    assert_eq!(new["processorType"], "Our words");
}

#[test]
fn a_node_is_added_with_its_own_probe_and_the_others_stay_as_they_are() {
    let site = site_with_nodes(
        NO_SERVER,
        &[node("n1", 4, 0), node("a1", 4, 0), node("b1", 8, 0)],
    );
    let old = json!({"name": "theirs", "nodes": "a1,b1", "topology": {"socket": [[0]]}});
    site.write("cluster.json", &json!({"subClusters": [old]}).to_string());
    configure_one_node(&site);
    assert_eq!(read(&site, "cluster.json")["subClusters"][0], old);
    assert_eq!(nodes_by_subcluster(&site)[1], json!(["c4", "n1"]));
}

#[test]
fn a_metric_that_the_site_has_under_the_collectors_name_is_not_renamed() {
    let site = site_with_one_node();
    let own = json!([{"name": "load_one", "timestep": 60}, {"name": "mem_used", "unit": {"base": "B", "prefix": "M"}, "timestep": 60}]);
    site.write("cluster.json", &json!({"metricConfig": own}).to_string());
    configure_one_node(&site);
    let processing = read(&site, "collector.json")["router"]["process_messages"].take();
    assert_eq!(processing["rename_messages"], json!({}));
    assert_eq!(processing["change_unit_prefix"], Value::Null);
}

#[test]
fn another_clusters_metrics_are_not_coarsened() {
    let receiver = Receiver::stand_in(V15, None);
    {
        let mut front = receiver.front();
        let other = &mut front.model().cluster;
        other["name"] = "older".into();
        other["metricConfig"] = json!([{"name": "mem_used", "timestep": 10, "aggregation": "avg"}]);
    }
    let site = site_with_nodes(&receiver.url, &[node("n1", 4, 0)]);
    let (code, _, complaint) = configure(
        &site,
        &probe("n1", 4, 0),
        "--timestep 60 --collector-url https://cockpit.test",
    );
    assert!(
        code == 65 && complaint.contains("would coarsen the cluster older"),
        "{complaint}"
    );

    configure_one_node(&site);
    let memory = read(&site, "cluster.json")["metricConfig"][2].take();
    assert_eq!(
        json!([memory["name"], memory["timestep"], memory["aggregation"]]),
        json!(["mem_used", 10, "avg"])
    );
    assert_eq!(read(&site, "collector-c4.json")["main"]["interval"], "10s");
}

#[test]
fn the_nodes_get_no_loopback_address() {
    let site = site_with_one_node();
    let url = || read(&site, "collector-c4.json")["sinks"]["cockpit"]["url"].take();
    let (_, _, warnings) = configure(&site, &probe("n1", 4, 0), "");
    assert!(
        warnings.contains("the nodes cannot reach the server at"),
        "{warnings}"
    );
    assert_eq!(
        url(),
        NO_SERVER.replace("127.0.0.1", &support::sh("uname -n")) + "/api/write?cluster=lab"
    );

    let own = "http://localhost:8080/api/write";
    site.write(
        "collector-c4.json",
        &json!({"sinks": {"cockpit": {"url": own}}}).to_string(),
    );
    let (_, _, warnings) = configure(&site, &probe("n1", 4, 0), "");
    assert!(
        url() == own && warnings.contains("leads each node to itself"),
        "{warnings}"
    );
    configure_one_node(&site);
    assert_eq!(url(), "https://cockpit.test/api/write?cluster=lab");
}
