//! `gpu-map` takes the order of Slurm's GPUs from evidence, or places no card.

use serde_json::{Value, json};

use crate::support::{
    probes::{MadeUpNode, NO_SERVER, configure, node, probe, read, site_with_nodes},
    saved::Site,
};

const CCSYNC: &str = env!("CARGO_BIN_EXE_ccsync");

/// The probe of g01, where nvidia0 to nvidia2 are on the buses 42, 40 and 41, and `slurmd -G` lists these files.
fn probe_listing(site: &Site, files: &[&str]) -> String {
    let node = MadeUpNode::new(&site.0.path().join("node"));
    for (bus, minor) in [(42, 0), (40, 1), (41, 2)] {
        node.add_nvidia(&format!("0000:{bus}:00.0"), minor);
    }
    node.add_amd("0000:c1:00.0", "renderD129");
    let line = |file| {
        format!(
            "echo 'slurmd: Gres Name=gpu Type=a100 Count=1 Index=9 ID=7696487 File={file} Links=(null) Flags=HAS_FILE' >&2\n"
        )
    };
    let shards = "echo 'slurmd: Gres Name=shard Type=(null) Count=8 ID=1 File=/dev/nvidia0 Links=(null)' >&2";
    node.add_program(
        "slurmd",
        &(String::from_iter(files.iter().map(line)) + shards),
    );
    node.probe(CCSYNC, "g01")
}

fn map_of(site: &Site, probes: &str, flags: &str) -> (i32, Value, String) {
    let file = site.write("probes", probes);
    let (code, map, notes) = site.ccsync(&format!("gpu-map {} {flags}", file.display()));
    (code, serde_json::from_str(&map).unwrap_or_default(), notes)
}

#[test]
fn each_index_gets_the_card_behind_its_device_file() {
    let site = site_with_nodes(NO_SERVER, &[node("g01", 4, 4)]);
    let files = [
        "/dev/nvidia2",
        "/dev/nvidia0,/dev/nvidia-caps/nvidia-cap3",
        "/dev/nvidia0,/dev/nvidia-caps/nvidia-cap4",
        "/dev/dri/renderD129",
    ];
    let probes = probe_listing(&site, &files);
    let (code, map, notes) = map_of(&site, &probes, "");
    let address = |bus| format!("00000000:{bus}:00.0");
    let by_address =
        json!({"0": address("41"), "1": address("42"), "2": address("42"), "3": address("C1")});
    assert_eq!((code, &map["g01"]), (0, &by_address), "{notes}");
    let by_index = json!({"0": "1", "1": "2", "2": "2", "3": "0"});
    assert_eq!(map_of(&site, &probes, "--index-ids").1["g01"], by_index);
}

#[test]
fn a_list_that_is_short_or_names_unknown_files_places_no_card() {
    let site = site_with_nodes(NO_SERVER, &[node("g01", 4, 2)]);
    for (files, remedy) in [
        (&["/dev/nvidia2"][..], "outside a job"),
        (&[], "outside a job"),
        (&["/dev/nvidia6", "/dev/nvidia7"], "belongs to no card"),
    ] {
        let (code, map, notes) = map_of(&site, &probe_listing(&site, files), "");
        assert_eq!((code, map), (1, Value::Null));
        assert!(
            notes.contains(remedy) && notes.contains("0 on g01, 1 on g01"),
            "{notes}"
        );
    }
}

#[test]
fn no_probe_speaks_for_another_node() {
    let site = site_with_nodes(NO_SERVER, &[node("g01", 4, 2), node("g02", 4, 2)]);
    let probes = probe_listing(&site, &["/dev/nvidia0", "/dev/nvidia1"]);
    let (code, map, notes) = map_of(&site, &probes, "");
    assert_eq!(
        map,
        json!({"g01": {"0": "00000000:42:00.0", "1": "00000000:40:00.0"}})
    );
    assert!(
        code == 1 && notes.ends_with("0 on g02, 1 on g02"),
        "{notes}"
    );
}

#[test]
fn the_topology_places_only_a_single_gpu_and_the_old_map_stays() {
    let site = site_with_nodes(NO_SERVER, &[node("g01", 4, 2), node("one", 4, 1)]);
    let probes = probe("g01", 4, 2) + &probe("one", 4, 1);
    assert_eq!(
        configure(&site, &probes, "--collector-url https://cockpit.test").0,
        0
    );
    site.edit_config("cluster =", "topology = 'cluster.json'\ncluster =");
    let old = read(&site, "map.json");
    for (flag, id) in [("", "00000000:4A:00.0"), ("--index-ids", "0")] {
        let (code, _, notes) = site.ccsync(&format!(
            "gpu-map {flag} --output {}/map.json",
            site.0.path().display()
        ));
        assert!(
            code == 1 && notes.contains("cockpit-config --probe"),
            "{notes}"
        );
        assert_eq!(
            read(&site, "map.json"),
            json!({"g01": old["g01"], "one": {"0": id}})
        );
    }
}
