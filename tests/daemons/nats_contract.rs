//! What we rely on in a server in NATS mode. With `CC_BACKEND` it is the real one.

use serde_json::{Value, json};

use crate::support::{
    merged,
    nats::{self, Broker},
    pause,
    receiver::Receiver,
    rig,
};

const T: i64 = 1_800_000_000;

/// The pause lets the server's workers finish it, which nothing else shows of a message that is dropped.
fn publish(function: &str, body: &Value) {
    nats::publish(
        "cc.job",
        &format!(
            "# a comment\njob,function={function},replay=true event={} {T}000000000\n",
            json!(body.to_string())
        ),
    );
    pause(1.0);
}

fn start(changes: Value) {
    let job = json!({"jobId": 7, "cluster": "lab", "user": "ann", "project": "bio", "partition": "p", "startTime": T, "numNodes": 1,
        "resources": [{"hostname": "n01"}], "tags": [{"type": "a", "name": "b"}], "metaData": {"jobName": "<'\"\n\\温"},
        "subCluster": "", "jobState": "running", "duration": 0, "energy": 0, "footprint": null, "energyFootprint": null, "concurrentJobs": null, "statistics": null});
    publish("start_job", &merged(job, &changes));
}

fn stop(state: &str) {
    publish(
        "stop_job",
        &json!({"jobId": 7, "cluster": "lab", "startTime": T, "stopTime": T + 5, "jobState": state}),
    );
}

#[test]
fn it_lists_what_it_hears_once_and_drops_the_rest_without_a_word() {
    rig::inside(|| {
        let _broker = Broker::start("");
        let server = Receiver::in_nats_mode("cc.job");
        for route in ["jobs/start_job/", "jobs/stop_job/"] {
            let (status, body) = server.call("POST", route, &json!({}));
            assert!(
                status == 404 && body.contains("endpoint does not exist"),
                "{status} {body}"
            );
        }

        stop("timeout");
        start(json!({"resources": [{"hostname": "x"}]}));
        start(json!({"exclusive": 1}));
        start(json!({}));
        server.wait_for_table(&["jobId"], json!([[7]]));
        start(json!({}));
        start(json!({"startTime": T + 86_399}));
        start(json!({"startTime": T - 999_999}));
        let fields = &["jobId", "startTime", "jobState", "tags", "jobName"];
        server.wait_for_table(fields, json!([[7, T, "running", [], "<'\"\n\\温"]]));

        stop("failed");
        stop("completed");
        server.wait_for_table(&["jobState", "duration"], json!([["failed", 5]]));
    });
}

#[test]
fn its_other_routes_stay() {
    rig::inside(|| {
        let _broker = Broker::start("");
        let server = Receiver::in_nats_mode("cc.job");
        start(json!({}));
        server.wait_for_table(&["jobId"], json!([[7]]));
        for (method, route, body) in [
            ("GET", "clusters/", Value::Null),
            ("GET", "jobs/1", Value::Null),
            ("GET", "jobs/?state=boot_fail&start-time=1-1", Value::Null),
            (
                "POST",
                "jobs/tag_job/1",
                json!([{"type": "a", "name": "b"}]),
            ),
            (
                "PATCH",
                "jobs/edit_meta/1",
                json!({"key": "k", "value": "v"}),
            ),
            ("POST", "nodestate/", json!({"cluster": "lab", "nodes": []})),
        ] {
            assert_eq!(server.call(method, route, &body).0, 200, "{route}");
        }
        assert_eq!(server.table(&["tags", "k"]), json!([[[["a", "b"]], "v"]]));
        assert_eq!(
            server
                .call(
                    "DELETE",
                    "jobs/delete_job/",
                    &json!({"jobId": 7, "cluster": "lab", "startTime": T})
                )
                .0,
            200
        );
        start(json!({"user": "bob"}));
        server.wait_for_table(&["user"], json!([["bob"]]));
    });
}
