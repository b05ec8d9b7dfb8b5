//! What we rely on in ClusterCockpit's API. Every test runs against the stand-in in each version,
//! and against the real server if `CC_BACKEND` names its binary.

use serde_json::{Value, json};

use crate::support::{
    self, merged,
    model::{APPLICATION, Reply, Version::*},
    receiver::Receiver,
    token,
};

const T: i64 = 1_800_000_000;

fn servers() -> impl Iterator<Item = Receiver> {
    let stand_ins = [V13, V14, V15]
        .map(|version| Receiver::stand_in(version, None))
        .into_iter();
    let real =
        Receiver::real().inspect(|real| println!("the last server is a real {:?}", real.version));
    stand_ins
        .chain(real)
        .inspect(|server| println!("against {:?}", server.version))
}

fn start(server: &Receiver, changes: Value) -> Reply {
    let job = json!({
        "jobId": 7, "cluster": "lab", "user": "ann", "project": "bio", "partition": "p", "startTime": T, "numNodes": 1,
        "resources": [{"hostname": "n01"}], "tags": [{"type": "a", "name": "b"}],
    });
    server.call("POST", "jobs/start_job/", &merged(job, &changes))
}

fn stop(server: &Receiver, changes: Value) -> Reply {
    let request = json!({"jobId": 7, "cluster": "lab", "startTime": T, "stopTime": T + 5, "jobState": "failed"});
    server.call("POST", "jobs/stop_job/", &merged(request, &changes))
}

fn get(server: &Receiver, path: &str) -> Value {
    let (status, body) = server.call("GET", path, &Value::Null);
    assert_eq!(status, 200, "{body}");
    serde_json::from_str(&body).unwrap()
}

#[track_caller]
fn expect((status, body): Reply, expected: u16, phrase: &str) {
    assert!(
        status == expected && body.contains(phrase),
        "expected {expected} {phrase}, got {status} {body}"
    );
}

#[test]
fn stores_a_whole_record() {
    for server in servers() {
        let record = json!({
            "jobId": 1_i64 << 52, "arrayJobId": 3, "walltime": 60, "numHwthreads": 2, "numAcc": 1, "metaData": {"jobName": "<'\"\n温"},
            "resources": [{"hostname": "g01", "hwthreads": [0, 8], "accelerators": ["00000000:40:00.0"]}],
        });
        let sharing = if server.version == V15 {
            json!({"shared": "single_user"})
        } else {
            json!({"exclusive": 2})
        };
        expect(start(&server, merged(record.clone(), &sharing)), 201, "");
        expect(stop(&server, json!({"jobId": 1_i64 << 52})), 200, "{");
        let rest = json!({
            "cluster": "lab", "user": "ann", "project": "bio", "partition": "p", "startTime": T, "numNodes": 1,
            "shared": "single_user", "tags": [["a", "b"]], "duration": 5, "jobState": "failed",
        });
        assert_eq!(server.jobs(), [merged(record, &rest)]);
    }
}

#[test]
fn refuses_bad_starts() {
    for server in servers() {
        let (foreign, out_of_range) = match server.version {
            V15 => (json!({"exclusive": 0}), json!({"shared": "x"})),
            _ => (json!({"shared": "none"}), json!({"exclusive": 3})),
        };
        expect(start(&server, foreign), 400, "unknown field");
        expect(start(&server, out_of_range), 500, "CHECK constraint failed");
        expect(
            start(&server, json!({"metaData": {"a": 1}})),
            400,
            "parsing request body failed",
        );
        expect(
            start(&server, json!({"cluster": "x"})),
            400,
            "no such cluster",
        );
        expect(
            start(&server, json!({"resources": [{"hostname": "x"}]})),
            400,
            "no subcluster found",
        );
        expect(
            start(&server, json!({"numNodes": 2})),
            400,
            "does not equal numNodes",
        );
        expect(
            start(&server, json!({"user": ""})),
            400,
            "should not be empty",
        );
        assert_eq!(server.jobs(), [Value::Null; 0]);
    }
}

#[test]
fn refuses_an_id_within_a_day_and_names_its_holder() {
    for server in servers() {
        expect(start(&server, json!({"metaData": {"k": "v"}})), 201, "");
        for time in [T, T + 86_399, T - 999_999] {
            expect(
                start(&server, json!({"startTime": time})),
                422,
                "already exists: dbid: 1",
            );
        }
        expect(start(&server, json!({"startTime": T + 86_400})), 201, "");
        let holder = &get(&server, "jobs/1")["Meta"];
        assert_eq!(
            (&holder["id"], &holder["metaData"]),
            (&json!(1), &json!({"k": "v"}))
        );
        assert_eq!(holder["startTime"].is_string(), server.version < V15);
        expect(
            server.call("GET", "jobs/99", &Value::Null),
            422,
            "finding job",
        );
    }
}

#[test]
fn caches_a_start_without_tags_in_1_5() {
    let stand_in = Receiver::stand_in(V15, None);
    stand_in.front().never_commits = true;
    for server in [stand_in, Receiver::without_commits()] {
        expect(start(&server, json!({"tags": []})), 201, "");
        assert_eq!(server.jobs().len(), 0);
        expect(
            start(&server, json!({"tags": []})),
            500,
            "UNIQUE constraint failed: job_cache.",
        );
        expect(stop(&server, json!({})), 200, "{");
        assert_eq!(server.jobs().len(), 1);
    }
}

#[test]
fn answers_bad_stops_by_version() {
    for server in servers() {
        expect(
            stop(&server, json!({})),
            if server.version == V15 { 404 } else { 422 },
            "finding job failed: sql: no rows in result set",
        );
        expect(start(&server, json!({})), 201, "");
        expect(stop(&server, json!({"numAcc": 1})), 400, "unknown field");
        expect(
            stop(
                &server,
                json!({"jobState": if server.version == V15 { "stopped" } else { "node_fail" }}),
            ),
            400,
            "job state",
        );
        if server.version == V13 {
            expect(
                stop(&server, json!({"stopTime": T})),
                400,
                "only running jobs can be stopped",
            );
            expect(stop(&server, json!({})), 200, "{");
            expect(
                stop(&server, json!({})),
                400,
                "only running jobs can be stopped",
            );
        } else {
            expect(
                stop(&server, json!({"stopTime": T - 1})),
                400,
                "must be larger/equal than startTime",
            );
            expect(stop(&server, json!({"stopTime": T})), 200, "{");
            expect(
                stop(&server, json!({})),
                422,
                "already been stopped (state is: failed)",
            );
        }
    }
}

#[test]
fn lists_by_state_and_start() {
    for server in servers() {
        for id in 1..=3 {
            expect(
                start(
                    &server,
                    json!({"jobId": id, "startTime": T + id, "metaData": {"k": "v"}}),
                ),
                201,
                "",
            );
        }
        expect(
            stop(&server, json!({"jobId": 2, "startTime": T + 2})),
            200,
            "{",
        );
        let listed = |query: &str| {
            let page = get(
                &server,
                &format!("jobs/?cluster=lab&items-per-page=2000000&{query}"),
            );
            json!(Vec::from_iter(
                page["jobs"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|job| [&job["jobId"], &job["metaData"]["k"]])
            ))
        };
        assert_eq!(listed("state=running"), json!([[3, null], [1, null]]));
        assert_eq!(
            listed(&format!("start-time={0}-{0}&with-metadata=true", T + 2)),
            json!([[2, "v"]])
        );
        expect(
            server.call(
                "DELETE",
                "jobs/delete_job/",
                &json!({"jobId": 3, "cluster": "lab", "startTime": T + 3}),
            ),
            200,
            "",
        );
        assert_eq!(listed("state=running"), json!([[1, null]]));
    }
}

#[test]
fn shows_its_dialect_and_topology() {
    for server in servers() {
        let probe = server.call(
            "GET",
            "jobs/?state=boot_fail&start-time=1-1&items-per-page=1",
            &Value::Null,
        );
        if server.version == V15 {
            expect(probe, 200, "\"jobs\":[]")
        } else {
            expect(probe, 400, "\"error\"")
        }
        let footprint = server.call("POST", "jobs/start_job/", &json!({"footprint": {}}));
        expect(
            footprint,
            400,
            if server.version == V13 {
                "unknown field"
            } else {
                "no such cluster"
            },
        );
        let gpu = &get(&server, "clusters/")["clusters"][0]["subClusters"][2];
        assert_eq!(
            (&gpu["nodes"], &gpu["topology"]["core"][1]),
            (&json!("g[01-08],node01"), &json!([1, 9]))
        );
        assert_eq!(gpu["topology"]["accelerators"][0]["id"], "00000000:40:00.0");
    }
}

#[test]
fn takes_node_states_in_1_5() {
    for server in servers().filter(|server| server.version == V15) {
        let node = json!({"hostname": "n01", "states": ["idle"], "cpusAllocated": 0, "memoryAllocated": 0, "gpusAllocated": 0, "jobsRunning": 0});
        assert_eq!(
            server.call(
                "POST",
                "nodestate/",
                &json!({"cluster": "lab", "nodes": [node]})
            ),
            (200, String::new())
        );
    }
}

#[test]
fn checks_tokens() {
    for server in servers() {
        let list = |token: &str| server.call_with(token, "GET", "clusters/", &Value::Null).0;
        let by_roles = [&["api", "admin"][..], &["api", "user"], &["user"]]
            .map(|roles| list(&token::with(roles, 60)));
        assert_eq!(
            by_roles,
            if server.version == V13 {
                [200, 200, 403]
            } else {
                [200, 401, 401]
            }
        );
        assert_eq!(
            [list(&token::with(&["api"], -60)), list("a.b.c"), list("")],
            [401; 3]
        );
    }
}

#[test]
fn edits_the_metadata_of_an_ended_job_whatever_it_answers() {
    for server in servers() {
        expect(start(&server, json!({"metaData": {"k": "v"}})), 201, "");
        let edit = |key| {
            server.call(
                "PATCH",
                "jobs/edit_meta/1",
                &json!({"key": key, "value": "x"}),
            )
        };
        expect(edit("a"), 200, r#""a":"x""#);
        expect(stop(&server, json!({})), 200, r#""id":1"#);
        assert!([200, 500].contains(&edit("b").0));
        assert_eq!(
            get(&server, "jobs/1")["Meta"]["metaData"],
            json!({"k": "v", "a": "x", "b": "x"})
        );
    }
}

fn servers_of_1_5() -> impl Iterator<Item = Receiver> {
    servers().filter(|server| server.version == V15)
}

#[test]
fn tags_the_application_only_of_a_start_that_its_commit_finds_in_the_cache() {
    for server in servers_of_1_5() {
        let script = json!({"jobScript": format!("srun {APPLICATION}")});
        expect(start(&server, json!({"metaData": script})), 201, "");
        expect(
            start(&server, json!({"jobId": 8, "metaData": script, "tags": []})),
            201,
            "",
        );
        server.wait_for_table(&["tags"], json!([[[["a", "b"]]], [[["app", APPLICATION]]]]));
    }
}

#[test]
fn its_retention_spares_a_job_with_a_tag_that_no_tagger_gave() {
    for server in servers_of_1_5() {
        expect(start(&server, json!({})), 201, "");
        expect(
            start(
                &server,
                json!({"jobId": 8, "tags": [{"type": "app", "name": "x"}]}),
            ),
            201,
            "",
        );
        let before = format!("jobs/delete_job_before/{}?omit-tagged=user", T + 1);
        expect(
            server.call("DELETE", &before, &Value::Null),
            200,
            "Successfully",
        );
        assert_eq!(server.table(&["jobId"]), json!([[7]]));
    }
}

#[test]
fn adds_a_tag_once_and_takes_it_off() {
    for server in servers().filter(|server| server.version > V13) {
        expect(start(&server, json!({})), 201, "");
        let tag = |method, name| {
            server.call(
                method,
                "jobs/tag_job/1",
                &json!([{"type": "a", "name": name, "scope": "global"}]),
            )
        };
        expect(tag("POST", "c"), 200, "");
        expect(tag("POST", "c"), 500, "");
        expect(tag("DELETE", "b"), 200, "");
        assert_eq!(server.table(&["tags"]), json!([[[["a", "c"]]]]));
    }
}

#[test]
fn gives_its_highest_row_again_and_with_it_the_plots_that_it_has_cached() {
    for server in servers_of_1_5() {
        let began = support::now() - 900;
        let times = json!({"startTime": began});
        let mut loads = Vec::new();
        for (gpu, load) in [("00000000:40:00.0", 10), ("00000000:41:00.0", 90)] {
            server.feed("g01", gpu, load, began..began + 600);
            let job = json!({"numAcc": 1, "metaData": {"jobName": "x"}, "resources": [{"hostname": "g01", "accelerators": [gpu]}]});
            expect(start(&server, merged(job, &times)), 201, "");
            expect(
                stop(&server, merged(json!({"stopTime": began + 600}), &times)),
                200,
                "",
            );
            support::wait_for("its class", || {
                server.listing()[0]["tags"].to_string().contains("idlegpu")
            });
            loads.push(
                server.listing()[0]["statistics"]["acc_utilization"]["avg"]
                    .as_f64()
                    .unwrap(),
            );
            let name = json!({"jobId": 7, "cluster": "lab", "startTime": began});
            expect(server.call("DELETE", "jobs/delete_job/", &name), 200, "");
        }
        assert_eq!(loads, [10.0, 10.0]);
    }
}

#[test]
fn shows_a_running_jobs_gpu_data_only_with_several_nodes_and_archives_zeros_for_a_silent_time() {
    for server in servers_of_1_5() {
        let began = support::now() - 900;
        server.feed("g01", "00000000:40:00.0", 90, began..began + 300);
        let node = json!({"hostname": "g01", "accelerators": ["00000000:40:00.0"]});
        for (row, time, has_plot) in [(1, began + 600, false), (2, began, true)] {
            // Like all our records it has metadata. Without any, 1.5.4 crashes just after the archiving,
            // when the job class tagger copies its hint into a nil map (`archive.UpdateMetadata`).
            let job = json!({
                "jobId": row, "startTime": time, "numAcc": 1, "numNodes": row, "resources": vec![&node; row],
                "metaData": {"jobName": "train"},
            });
            expect(start(&server, job), 201, "");
            let (_, plots) =
                server.call("POST", &format!("jobs/{row}"), &json!(["acc_utilization"]));
            assert_eq!(plots.contains(r#""timestep":60"#), has_plot, "{plots}");
        }
        let end = json!({"jobId": 1, "startTime": began + 600, "stopTime": began + 900});
        expect(stop(&server, end), 200, "");
        support::wait_for("zeros", || {
            server.listing()[0]["statistics"]["acc_utilization"]["max"].as_f64() == Some(0.0)
        });
    }
}

#[test]
fn pages_one_job_at_a_time() {
    for server in servers() {
        for id in [7, 8] {
            expect(start(&server, json!({"jobId": id})), 201, "");
        }
        let count = |page| {
            let listed = get(
                &server,
                &format!("jobs/?items-per-page=1&start-time={T}-{T}&page={page}"),
            );
            listed["jobs"].as_array().unwrap().len()
        };
        assert_eq!([1, 2, 3].map(count), [1, 1, 0]);
    }
}
