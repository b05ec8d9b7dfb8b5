//! Sorts the server's answers. The status alone misleads, so the message decides.

use base::sys::text::cut;

use crate::{Failure, OutageCause, Reply, Setback};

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
    let words = Vec::from_iter(cut(&said, 300).split_whitespace());
    format!("HTTP {}: {}", reply.status, words.join(" "))
}

/// Sorts an answer that is not the success that was hoped for.
pub fn failure(reply: &Reply) -> Failure {
    use OutageCause::*;
    let error = server_error(reply);
    let text = error.as_deref().unwrap_or_default();
    let message = summary(reply);
    let outage = |cause, words: &str| Failure::Outage(cause, format!("{words} ({message})"));
    let not_admitted = |cause| outage(cause, "the server does not accept the token");
    let setback = match text.contains("database is locked") {
        true => Setback::DatabaseBusy,
        false => Setback::Unexplained,
    };
    match reply.status {
        401 | 403 if reply.body.contains("unknown ip") => not_admitted(AddressNotAllowed),
        401 | 403 if reply.body.contains("missing configuration key") => {
            not_admitted(NoAllowedAddresses)
        }
        401 | 403 => not_admitted(TokenRefused),
        // A wrong cluster name is one mistake in the settings, not one in every run.
        400 if text.starts_with("no such cluster") => Failure::Outage(UnknownCluster, message),
        404 | 422 if text.contains("finding job") => Failure::Later(setback, message),
        404 if text.contains("endpoint does not exist") => outage(
            RouteMissing,
            "the route is missing: the URL is wrong, or the server is in NATS mode and ccsync needs nats_url (CCSYNC_NATS_URL)",
        ),
        500 if text.contains("CHECK constraint failed") => Failure::Refused(message),
        400 | 422 if error.is_some() => Failure::Refused(message),
        413 => Failure::Refused(message),
        429 => Failure::Outage(Throttled, message),
        500 => Failure::Later(setback, message),
        200..300 => outage(OtherAnswer, "the answer is not ClusterCockpit's"),
        _ => Failure::Outage(OtherAnswer, message),
    }
}

/// The database row that the server names when it refuses an id.
fn row_of_holder(error: &str) -> Option<i64> {
    let (_, rest) = error.split_once("already exists: dbid: ")?;
    let digits = rest.split(|c: char| !c.is_ascii_digit()).next()?;
    digits.parse().ok()
}

/// The server's own word that it has done what was asked. A login page or a proxy
/// answers 200 as well, and sometimes in JSON.
fn confirmation(reply: &Reply, expected: Expected) -> Option<Answer> {
    let json: serde_json::Value = serde_json::from_str(&reply.body).ok()?;
    let row = json["id"].as_i64();
    match (expected, reply.status) {
        // 1.3 names the database row.
        (Expected::Started, 201) if json["msg"] == "success" || row.is_some() => {
            Some(Answer::Stored)
        }
        (Expected::Stopped(id), 200) if json["jobId"] == id && json["jobState"].is_string() => {
            Some(Answer::Stopped(row))
        }
        (Expected::Deleted, 200) if json["msg"].is_string() && json["error"].is_null() => {
            Some(Answer::Stored)
        }
        _ => None,
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Expected {
    Started,
    /// With this `jobId`.
    Stopped(i64),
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
        "something in front of the server, such as a firewall, lets other requests pass but not this record ({})",
        summary(reply)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The status, how the answer is sorted, and the server's words.
    const ERRORS: &str = r#"400 Refused parsing request body failed: unexpected EOF
400 OtherDialect parsing request body failed: json: unknown field "shared"
400 Outage no such cluster: x
400 Refused no subcluster found for cluster x and host y
400 Refused no subcluster found for cluster x and host no such cluster, unknown field
400 Refused already assigned subcluster x unkown
400 Refused len(resources) does not equal numNodes (1 vs 2)
422 IdTaken(17) a job with that jobId, cluster and startTime already exists: dbid: 17, jobid: 4
422 IdTaken(17) a job with that jobId, cluster and startTime already exists: dbid: 17
500 Cached insert into database failed: UNIQUE constraint failed: job_cache.job_id
500 Refused insert into database failed: CHECK constraint failed: smt
500 Later insert into database failed: database is locked
500 Later adding tag to new job 3 failed: UNIQUE constraint failed: tag.tag_type
404 UnknownJob finding job failed: sql: no rows in result set
422 UnknownJob finding job failed: sql: no rows in result set
404 Later finding job failed: database is locked
422 Later finding job failed: database is locked
422 AlreadyStopped job has already been stopped (state is: failed)
400 Refused stopTime 1 must be larger/equal than startTime 2
400 NotStoppable stopTime must be larger than startTime and only running jobs can be stopped
400 OtherDialect invalid job state: "node_fail"
400 OtherDialect invalid requested job state: "node_fail"
404 Outage the requested endpoint does not exist
401 Outage token is expired
403 Outage missing role: api"#;

    fn sorted(status: u16, body: &str, expected: Expected) -> Result<Answer, Failure> {
        let body = body.into();
        sort(&Reply { status, body }, expected)
    }

    fn kind(status: u16, body: &str) -> String {
        match sorted(status, body, Expected::Started) {
            Ok(Answer::OtherDialect(_)) => "OtherDialect".into(),
            Ok(answer) => format!("{answer:?}"),
            Err(failure) => format!("{failure:?}").split('(').next().unwrap().into(),
        }
    }

    #[test]
    fn sorts_every_error_of_the_server() {
        for line in ERRORS.lines() {
            let (status, rest) = line.split_once(' ').unwrap();
            let (expected, error) = rest.split_once(' ').unwrap();
            let body = serde_json::json!({"status": "", "error": error}).to_string();
            assert_eq!(kind(status.parse().unwrap(), &body), expected, "{line}");
        }
    }

    #[test]
    fn takes_no_page_of_a_proxy_for_a_verdict() {
        let page = "<html>already been stopped</html>";
        for status in [200, 204, 400, 401, 404, 405, 408, 429, 502, 503] {
            assert_eq!(kind(status, page), "Outage", "{status}");
        }
        assert!(kind(413, "").starts_with("TooLarge"));
    }

    #[test]
    fn takes_only_the_servers_own_word_for_stored() {
        let stopped = Expected::Stopped(7);
        assert_eq!(kind(201, r#"{"id":1}"#), "Stored");
        assert_eq!(kind(201, r#"{"msg":"success"}"#), "Stored");
        assert!(sorted(200, r#"{"jobId":7,"jobState":"failed"}"#, stopped).is_ok());
        let other_job = r#"{"jobId":8,"jobState":"failed"}"#;
        for body in ["", "{}", r#"{"error":"login required"}"#, other_job] {
            for expected in [Expected::Started, stopped, Expected::Deleted] {
                assert!(sorted(200, body, expected).is_err(), "{body}");
                assert!(sorted(201, body, expected).is_err(), "{body}");
            }
        }
    }
}
