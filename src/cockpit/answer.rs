//! Sorts the server's answers. The status alone misleads, so the message decides.

use super::{Failure, OutageCause, Reply, Setback};
use crate::sys::text::cut;

/// What a start or a stop has achieved.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// The server has taken this very request.
    Stored,
    /// The same for a stop. The job is in this database row.
    Stopped(Option<i64>),
    /// By us or by somebody else, and at any time.
    AlreadyStopped,
    /// The job cache of 1.5 has a job with this id and start. Whose it is shows at the next commit.
    Cached,
    /// The job in this database row has the id. It may be this run or another.
    IdTaken(i64),
    /// The broker has it, which is all that a server in NATS mode lets us know.
    Published,
    /// A stop for a job that the server does not have.
    UnknownJob,
    /// Before 1.4.3: the job is stopped already, or the stop is not later than its start.
    NotStoppable,
    /// A proxy takes no start of this size.
    TooLarge(String),
    /// A field or state that this version does not know.
    OtherDialect(String),
}

/// The server's own words, if the answer is its error object and not a page of something else.
pub fn server_error(reply: &Reply) -> Option<String> {
    let json: serde_json::Value = serde_json::from_str(&reply.body).ok()?;
    json.get("error")?.as_str().map(str::to_owned)
}

pub fn summary(reply: &Reply) -> String {
    let said = server_error(reply).unwrap_or_else(|| reply.body.clone());
    format!(
        "HTTP {}: {}",
        reply.status,
        cut(&said, 300)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    )
}

/// Sorts an answer that is not the success that was hoped for.
pub fn failure(reply: &Reply) -> Failure {
    let error = server_error(reply);
    let message = summary(reply);
    let says = |phrase| error.as_ref().is_some_and(|error| error.contains(phrase));
    let setback = if says("database is locked") {
        Setback::DatabaseBusy
    } else {
        Setback::Unexplained
    };
    match reply.status {
        401 | 403 => Failure::Outage(
            why_not_admitted(reply),
            format!("the server does not accept the token ({message})"),
        ),
        // A wrong cluster name is one mistake in the settings, not one in every run.
        400 if error
            .as_ref()
            .is_some_and(|error| error.starts_with("no such cluster")) =>
        {
            Failure::Outage(OutageCause::UnknownCluster, message)
        }
        404 | 422 if says("finding job") => Failure::Later(setback, message),
        404 if says("endpoint does not exist") => Failure::Outage(
            OutageCause::RouteMissing,
            format!(
                "the route is missing: the URL is wrong, or the server is in NATS mode and needs a broker in our settings ({message})"
            ),
        ),
        500 if says("CHECK constraint failed") => Failure::Refused(message),
        400 | 422 if error.is_some() => Failure::Refused(message),
        413 => Failure::Refused(message),
        429 => Failure::Outage(OutageCause::Throttled, message),
        500 => Failure::Later(setback, message),
        200..300 => Failure::Outage(
            OutageCause::OtherAnswer,
            format!("the answer is not ClusterCockpit's ({message})"),
        ),
        _ => Failure::Outage(OutageCause::OtherAnswer, message),
    }
}

fn why_not_admitted(reply: &Reply) -> OutageCause {
    if reply.body.contains("unknown ip") {
        OutageCause::AddressNotAllowed
    } else if reply.body.contains("missing configuration key") {
        OutageCause::NoAllowedAddresses
    } else {
        OutageCause::TokenRefused
    }
}

/// The database row that the server names when it refuses an id.
fn row_of_holder(error: &str) -> Option<i64> {
    let (_, rest) = error.split_once("already exists: dbid: ")?;
    rest.split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

/// The server's own word that it has done what was asked. A login page or a proxy
/// answers 200 as well, and sometimes in JSON.
fn confirmation(reply: &Reply, expected: Expected) -> Option<Answer> {
    let json: serde_json::Value = serde_json::from_str(&reply.body).ok()?;
    let is_confirmed = match expected {
        // 1.3 names the database row.
        Expected::Started => {
            reply.status == 201 && (json["msg"] == "success" || json["id"].is_i64())
        }
        Expected::Stopped { job_id } => {
            reply.status == 200 && json["jobId"] == job_id && json["jobState"].is_string()
        }
        Expected::Deleted => {
            reply.status == 200 && json["msg"].is_string() && json["error"].is_null()
        }
    };
    match expected {
        _ if !is_confirmed => None,
        Expected::Stopped { .. } => Some(Answer::Stopped(json["id"].as_i64())),
        _ => Some(Answer::Stored),
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Expected {
    Started,
    Stopped { job_id: i64 },
    Deleted,
}

/// Sorts the answer to a request that changes a job.
pub fn sort(reply: &Reply, expected: Expected) -> Result<Answer, Failure> {
    if let Some(answer) = confirmation(reply, expected) {
        return Ok(answer);
    }
    let error = server_error(reply).unwrap_or_default();
    let says = |phrase| error.contains(phrase);

    match reply.status {
        413 if matches!(expected, Expected::Started) => Ok(Answer::TooLarge(summary(reply))),
        422 if says("already been stopped") => Ok(Answer::AlreadyStopped),
        500 if says("UNIQUE constraint failed: job_cache.") => Ok(Answer::Cached),
        404 | 422 if says("finding job failed") && says("no rows in result set") => {
            Ok(Answer::UnknownJob)
        }
        // It quotes a host name, which may be anything.
        400 if says("no subcluster found") => Err(failure(reply)),
        400 if says("only running jobs can be stopped") => Ok(Answer::NotStoppable),
        400 if says("unknown field") || says("job state") => {
            Ok(Answer::OtherDialect(summary(reply)))
        }
        422 => row_of_holder(&error)
            .map(Answer::IdTaken)
            .ok_or_else(|| failure(reply)),
        _ => Err(failure(reply)),
    }
}

pub fn refusal_of_body(reply: &Reply) -> Failure {
    Failure::Refused(format!(
        "something in front of the server, such as a firewall, admits our other requests but not this record ({})",
        summary(reply)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(status: u16, body: &str) -> String {
        match sort(
            &Reply {
                status,
                body: body.into(),
            },
            Expected::Started,
        ) {
            Ok(Answer::OtherDialect(_)) => "OtherDialect".into(),
            Ok(answer) => format!("{answer:?}"),
            Err(failure) => format!("{failure:?}").split('(').next().unwrap().into(),
        }
    }

    #[test]
    fn sorts_every_error_of_the_server() {
        for (status, error, expected) in [
            (
                400,
                "parsing request body failed: unexpected EOF",
                "Refused",
            ),
            (
                400,
                "parsing request body failed: json: unknown field \"shared\"",
                "OtherDialect",
            ),
            (400, "no such cluster: x", "Outage"),
            (
                400,
                "no subcluster found for cluster x and host y",
                "Refused",
            ),
            (
                400,
                "no subcluster found for cluster x and host no such cluster, unknown field",
                "Refused",
            ),
            (400, "already assigned subcluster x unkown", "Refused"),
            (
                400,
                "len(resources) does not equal numNodes (1 vs 2)",
                "Refused",
            ),
            (
                422,
                "a job with that jobId, cluster and startTime already exists: dbid: 17, jobid: 4",
                "IdTaken(17)",
            ),
            (
                422,
                "a job with that jobId, cluster and startTime already exists: dbid: 17",
                "IdTaken(17)",
            ),
            (
                500,
                "insert into database failed: UNIQUE constraint failed: job_cache.job_id",
                "Cached",
            ),
            (
                500,
                "insert into database failed: CHECK constraint failed: smt",
                "Refused",
            ),
            (
                500,
                "insert into database failed: database is locked",
                "Later",
            ),
            (
                500,
                "adding tag to new job 3 failed: UNIQUE constraint failed: tag.tag_type",
                "Later",
            ),
            (
                404,
                "finding job failed: sql: no rows in result set",
                "UnknownJob",
            ),
            (
                422,
                "finding job failed: sql: no rows in result set",
                "UnknownJob",
            ),
            (404, "finding job failed: database is locked", "Later"),
            (422, "finding job failed: database is locked", "Later"),
            (
                422,
                "job has already been stopped (state is: failed)",
                "AlreadyStopped",
            ),
            (
                400,
                "stopTime 1 must be larger/equal than startTime 2",
                "Refused",
            ),
            (
                400,
                "stopTime must be larger than startTime and only running jobs can be stopped",
                "NotStoppable",
            ),
            (400, "invalid job state: \"node_fail\"", "OtherDialect"),
            (
                400,
                "invalid requested job state: \"node_fail\"",
                "OtherDialect",
            ),
            (404, "the requested endpoint does not exist", "Outage"),
            (401, "token is expired", "Outage"),
            (403, "missing role: api", "Outage"),
        ] {
            assert_eq!(
                kind(
                    status,
                    &serde_json::json!({"status": "", "error": error}).to_string()
                ),
                expected,
                "{error}"
            );
        }
    }

    #[test]
    fn takes_no_page_of_a_proxy_for_a_verdict() {
        for status in [200, 204, 400, 401, 404, 405, 408, 429, 502, 503] {
            assert_eq!(
                kind(status, "<html>already been stopped</html>"),
                "Outage",
                "{status}"
            );
        }
        assert!(kind(413, "").starts_with("TooLarge"));
    }

    #[test]
    fn takes_only_the_servers_own_word_for_stored() {
        let stopped = Expected::Stopped { job_id: 7 };
        let is_stored = |status, body: &str, expected| {
            sort(
                &Reply {
                    status,
                    body: body.into(),
                },
                expected,
            )
            .is_ok()
        };
        assert!(
            is_stored(201, r#"{"id":1}"#, Expected::Started)
                && is_stored(201, r#"{"msg":"success"}"#, Expected::Started)
        );
        assert!(is_stored(
            200,
            r#"{"jobId":7,"jobState":"failed"}"#,
            stopped
        ));
        for body in [
            "",
            "{}",
            r#"{"error":"login required"}"#,
            r#"{"jobId":8,"jobState":"failed"}"#,
        ] {
            for expected in [Expected::Started, stopped, Expected::Deleted] {
                assert!(
                    !is_stored(200, body, expected) && !is_stored(201, body, expected),
                    "{body}"
                );
            }
        }
    }
}
