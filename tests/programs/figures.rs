//! Figures from the server's archive.

use serde_json::{Value, json};

use crate::support::{
    model::Version::V15,
    now,
    receiver::Receiver,
    saved::{Site, gpu_job},
    wait_for,
};

const CARDS: [&str; 2] = ["00000000:41:00.0", "00000000:42:00.0"];

#[test]
fn each_card_has_its_own_load_and_a_gap_is_not_idle() {
    let receiver = Receiver::exactly(V15);
    let map = std::fs::canonicalize("../../examples/gpu-map.json").unwrap();
    let site = Site::new(
        &receiver.url,
        &format!("gpu_map = '{}'\nslurm_bin_dir = 'none'", map.display()),
    );
    let began = now() - 700;
    receiver.feed("g01", CARDS[0], 90, began..began + 660);
    receiver.feed("g01", CARDS[1], 0, began..began + 660);
    // The second job lies inside an outage of its node's collector.
    for times in [began - 300..began - 120, began + 660..began + 700] {
        receiver.feed("g02", CARDS[0], 50, times);
    }
    let two_cards = gpu_job(1, "COMPLETED", began).replace("gpu:1(IDX:1)", "gpu:2(IDX:1-2)");
    site.sync_text(&(two_cards + &gpu_job(2, "COMPLETED", began).replace("g01", "g02")));

    wait_for("the figure", || {
        site.ccsync("reconcile");
        site.jobs("", "gpuWitness")[0] == "series"
    });
    assert_eq!(site.jobs("", "idleGpus"), json!([1, null]));
    assert_eq!(site.jobs("", "gpuEfficiency"), json!([0.45, null]));
    let waste: Value = serde_json::from_str(&site.ccsync("waste --json").1).unwrap();
    assert_eq!(waste["worstRuns"].as_array().unwrap().len(), 1);
    wait_for("the info tab", || {
        site.sync_text("No jobs in the system\n");
        receiver
            .table(&["slurmInfo"])
            .to_string()
            .contains("GpuEfficiency=1 of 2 GPUs was idle")
    });
    site.ccsync("reconcile");
    let asks_for_series = |path: &str| {
        path.strip_prefix("/api/jobs/")
            .is_some_and(|row| row.parse::<u32>().is_ok())
    };
    let front = receiver.front();
    let requests = front
        .requests
        .iter()
        .filter(|(_, request)| request.method == "POST" && asks_for_series(&request.path));
    assert!((1..=2).contains(&requests.count()));
}
