//! The routes that we use.

use std::{io::BufReader, iter::zip, sync::Arc};

use base::{config::Server, model::Machine, sys::time};
use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use crate::{
    Answer, Broker, Change, Connection, Dialect, Failure, OutageCause, Reply, Request, ServerJob,
    Setback, Transport, Way,
    answer::{self, Expected},
    hardware::topology::{ClusterDescription, Topology},
    series::{Plot, Tally, null_as_empty},
};

/// One for each request, up to the last that was sent.
pub type Answers = Vec<Result<Answer, Failure>>;
type Listing = Result<Vec<ServerJob>, Failure>;

/// The jobs of a cluster that have started in some seconds.
#[derive(Clone)]
pub struct Span(String);

/// Whether each metric has data for the seconds from the start of a running trial job.
#[derive(Clone, Debug, PartialEq)]
pub struct DataQuestion {
    /// Its row.
    pub trial: i64,
    /// The row of one that starts where those seconds end. `None` if they end now.
    pub trial_afterwards: Option<i64>,
    pub seconds: i64,
    pub metrics: Vec<String>,
}

/// In seconds.
pub const TOPOLOGY_LIFE: i64 = 60;
const MOST_JOBS: usize = 2_000_000;
/// Far below what makes the server's subscription drop messages.
const MESSAGES_IN_A_WAVE: usize = 256;
const WITH_METADATA: &str = "&with-metadata=true";
pub const START_ROUTE: &str = "jobs/start_job/";
pub const STOP_ROUTE: &str = "jobs/stop_job/";

fn of_cluster(cluster: &str) -> String {
    format!("cluster={}", utf8_percent_encode(cluster, NON_ALPHANUMERIC))
}

fn listing(jobs: &str, length: usize, further: &str) -> Request {
    Request::get(format!("jobs/?{jobs}&items-per-page={length}{further}"))
}

impl Span {
    /// Both ends count.
    pub fn new(cluster: &str, first: i64, last: i64) -> Self {
        Self(format!("{}&start-time={first}-{last}", of_cluster(cluster)))
    }
}

/// Of a series that is whole for so many steps. Either end may fall between two points.
pub(crate) fn fewest_points(steps: i64) -> i64 {
    match steps {
        ..=1 => steps - 1,
        2 => 1,
        _ => steps - 2,
    }
}

fn request_for((row, change): &(i64, Change)) -> Request {
    match change {
        Change::AddTags(tags) => Request::new(Method::POST, format!("jobs/tag_job/{row}"), tags),
        Change::RemoveTag(tag) => {
            let tags = json!([{"type": tag.kind, "name": tag.name, "scope": "global"}]);
            Request::new(Method::DELETE, format!("jobs/tag_job/{row}"), &tags)
        }
        Change::Edit { key, value } => {
            let edit = json!({"key": key, "value": value});
            Request::new(Method::PATCH, format!("jobs/edit_meta/{row}"), &edit)
        }
    }
}

/// Anything but the expected JSON is not the server's answer.
fn body_of<Body: DeserializeOwned>(reply: &Reply) -> Result<Body, Failure> {
    match serde_json::from_str(&reply.body) {
        Ok(body) if reply.status == 200 => Ok(body),
        _ => Err(answer::failure(reply)),
    }
}

#[derive(Deserialize)]
struct Page {
    jobs: Vec<ServerJob>,
}

impl Page {
    /// One page holds them all, because pages shift while jobs start and stop.
    fn whole(self) -> Listing {
        let too_many = || Failure::later(format!("the server lists more than {MOST_JOBS} jobs"));
        let is_whole = self.jobs.len() < MOST_JOBS;
        is_whole.then_some(self.jobs).ok_or_else(too_many)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Found {
    #[serde(alias = "meta")]
    meta: ServerJob,
}

#[derive(Deserialize)]
struct Plots {
    #[serde(
        rename = "Data",
        alias = "data",
        default,
        deserialize_with = "null_as_empty"
    )]
    data: Vec<Plot<Tally>>,
}

pub struct Api<T> {
    transport: T,
    cluster: String,
    dialect: Option<Dialect>,
    way: Option<Way>,
    /// With the time at which it was fetched.
    topology: Option<(i64, Arc<Topology>)>,
}

impl Api<Connection> {
    pub fn connect(server: &Server) -> Self {
        Self::new(Connection::new(server), server.cluster.clone())
    }
}

impl<T: Transport> Api<T> {
    pub fn new(transport: T, cluster: String) -> Self {
        Self {
            transport,
            cluster,
            dialect: None,
            way: None,
            topology: None,
        }
    }

    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    pub fn broker(&mut self) -> Option<&mut dyn Broker> {
        self.transport.broker()
    }

    fn call_all(&mut self, requests: &[Request]) -> Vec<Result<Reply, Failure>> {
        if requests.is_empty() {
            return Vec::new();
        }
        let replies = self.transport.call_all(requests);
        let is_up = |reply: &Reply| reply.status <= 500 && !matches!(reply.status, 401 | 429);
        if !replies.iter().all(|reply| reply.as_ref().is_ok_and(is_up)) {
            // An upgrade takes the server down, and the next probe shows when it is back.
            self.forget_dialect();
        }
        replies
    }

    fn call(&mut self, request: Request) -> Result<Reply, Failure> {
        self.call_all(&[request]).swap_remove(0)
    }

    /// One result for each. After an outage the rest is not asked for, and fails too.
    fn get_all<Body: DeserializeOwned>(&mut self, all: &[Request]) -> Vec<Result<Body, Failure>> {
        let replies = self.call_all(all).into_iter();
        let mut bodies = Vec::from_iter(replies.map(|reply| body_of(&reply?)));
        let failure = bodies.iter().find_map(|body| body.as_ref().err().cloned());
        let failure = failure.unwrap_or(Failure::later("it was not asked for"));
        bodies.resize_with(all.len(), || Err(failure.clone()));
        bodies
    }

    fn get<Body: DeserializeOwned>(&mut self, request: Request) -> Result<Body, Failure> {
        body_of(&self.call(request)?)
    }

    fn list(&mut self, request: Request) -> Listing {
        self.get(request).and_then(Page::whole)
    }

    /// For requests that start, stop or delete a job.
    pub(super) fn send_all(&mut self, all: impl Iterator<Item = (Request, Expected)>) -> Answers {
        let (requests, expected): (Vec<_>, Vec<_>) = all.unzip();
        let replies = self.call_all(&requests);
        let sort = |(reply, (request, expected)): (Result<Reply, Failure>, _)| {
            let mut reply = reply?;
            // A firewall may dislike one job's script. Then a harmless request gets through, and this one still does not.
            if reply.status == 403 && self.probe_start_route().is_ok() {
                reply = self.call(request)?;
                if reply.status == 403 {
                    return Err(answer::refusal_of_body(&reply));
                }
            }
            let answer = answer::sort(&reply, expected);
            if let Err(Failure::Outage(OutageCause::RouteMissing, _)) = answer {
                self.way = None;
            }
            answer
        };
        zip(replies, zip(requests, expected)).map(sort).collect()
    }

    /// It is NATS only if we have a broker.
    pub fn way(&mut self) -> Result<Way, Failure> {
        let way = match (self.way, self.transport.broker()) {
            (Some(way), _) => way,
            (None, None) => Way::Rest,
            (None, Some(broker)) if broker.settings().is_the_only_way => Way::Nats,
            (None, Some(_)) => match self.probe_start_route() {
                Ok(_) => Way::Rest,
                Err(Failure::Outage(OutageCause::RouteMissing, _)) => Way::Nats,
                Err(failure) => return Err(failure),
            },
        };
        self.way = Some(way);
        Ok(way)
    }

    /// Fails unless the server answers, and the broker too if jobs go that way.
    pub fn probe(&mut self) -> Result<(Dialect, Way), Failure> {
        let dialect = self.dialect()?;
        let way = self.way()?;
        if let (Way::Nats, Some(broker)) = (way, self.broker()) {
            broker.longest_message()?;
        }
        Ok((dialect, way))
    }

    /// Whether all that is sent to the server also reaches the consumers of events.
    pub fn hears_the_events(&mut self, way: Way) -> bool {
        let settings = self.broker().map(|broker| broker.settings());
        way == Way::Nats && settings.is_some_and(|settings| settings.server_hears_the_events())
    }

    /// How many runs are best sent together.
    pub fn wave_length(&self, way: Way) -> usize {
        match way {
            Way::Rest => self.transport.wave_length(),
            Way::Nats => MESSAGES_IN_A_WAVE,
        }
    }

    pub fn dialect(&mut self) -> Result<Dialect, Failure> {
        if let Some(dialect) = self.dialect {
            return Ok(dialect);
        }
        // There is no version route, but only 1.5 knows the state `boot_fail`.
        let probe = "jobs/?state=boot_fail&start-time=1-1&items-per-page=1";
        let dialect = match self.list(Request::get(probe)) {
            Ok(_) => Dialect::From15,
            Err(Failure::Refused(_)) => Dialect::Before15,
            Err(Failure::Later(_, message)) => {
                return Err(Failure::Outage(OutageCause::OtherAnswer, message));
            }
            Err(outage) => return Err(outage),
        };
        self.dialect = Some(dialect);
        Ok(dialect)
    }

    pub fn forget_dialect(&mut self) {
        self.dialect = None;
        self.way = None;
    }

    /// Not by its row, which the server may give to another job once this one is gone.
    pub fn delete_job(&mut self, job: &ServerJob) -> Result<(), Failure> {
        let key = json!({"jobId": job.job_id, "cluster": job.cluster, "startTime": job.start_time});
        let request = Request::new(Method::DELETE, "jobs/delete_job/", &key);
        let mut answers = self.send_all([(request, Expected::Deleted)].into_iter());
        match answers.swap_remove(0)? {
            Answer::Stored | Answer::UnknownJob => Ok(()),
            other => Err(Failure::later(format!("a deletion got {other:?}"))),
        }
    }

    /// Each is for the job in a row. One result for each, up to the last that was sent.
    pub fn change_jobs(&mut self, changes: &[&(i64, Change)]) -> Vec<Result<(), Failure>> {
        let requests = Vec::from_iter(changes.iter().copied().map(request_for));
        let replies = self.call_all(&requests).into_iter().zip(changes);
        let confirm = |(reply, (row, change)): (Result<Reply, Failure>, &&(i64, Change))| {
            match (body_of::<ServerJob>(&reply?), change) {
                // The server answers 500 if it has changed its database, and finds no archive to change too.
                (Err(Failure::Later(..)), Change::Edit { key, value })
                    if self.job(*row)?.meta(key) == Some(value) =>
                {
                    Ok(())
                }
                // A firewall may dislike this one text.
                (Err(Failure::Outage(OutageCause::TokenRefused, message)), _) => {
                    Err(Failure::later(message))
                }
                (job, _) => job.map(drop),
            }
        };
        replies.map(confirm).collect()
    }

    /// Unlike `change_jobs`, it also fails if the server has changed its database and not its archive.
    pub fn change_with_archive(&mut self, job: &ServerJob, change: &Change) -> Result<(), Failure> {
        let change = (job.row, change.clone());
        if !job.has_archive_files() {
            return self.change_jobs(&[&change]).swap_remove(0);
        }
        body_of::<ServerJob>(&self.call(request_for(&change))?).map(drop)
    }

    pub fn jobs_at(&mut self, rows: impl Iterator<Item = i64>) -> Vec<Result<ServerJob, Failure>> {
        let requests = Vec::from_iter(rows.map(|row| Request::get(format!("jobs/{row}"))));
        let found = self.get_all::<Found>(&requests).into_iter();
        found.map(|found| Ok(found?.meta)).collect()
    }

    pub fn job(&mut self, row: i64) -> Result<ServerJob, Failure> {
        self.jobs_at([row].into_iter()).swap_remove(0)
    }

    /// For an answer that can be too large to hold as text. `None` if it is empty.
    pub(crate) fn get_large<Body: DeserializeOwned>(
        &mut self,
        request: &Request,
    ) -> Result<Option<Body>, Failure> {
        let mut parsed = None;
        let reply = self.transport.stream(request, &mut |bytes| {
            let reader = serde_json::Deserializer::from_reader(BufReader::new(bytes));
            parsed = reader.into_iter::<Body>().next();
        })?;
        if reply.status != 200 {
            return Err(answer::failure(&reply));
        }
        parsed
            .transpose()
            .map_err(|cause| Failure::later(format!("cannot read the server's series: {cause}")))
    }

    /// Of those of these metrics that the server has for the job.
    pub(crate) fn series(
        &mut self,
        row: i64,
        metrics: &[String],
    ) -> Result<Vec<Plot<Tally>>, Failure> {
        if metrics.is_empty() {
            return Ok(Vec::new());
        }
        let plots: Option<Plots> =
            self.get_large(&Request::new(Method::POST, format!("jobs/{row}"), &metrics))?;
        Ok(plots.map_or(Vec::new(), |plots| plots.data))
    }

    /// A series does not tell when it begins, so only the difference in their numbers of samples shows that.
    pub fn has_data(&mut self, question: &DataQuestion) -> Result<bool, Failure> {
        let from_the_start = self.series(question.trial, &question.metrics)?;
        let from_the_end = match question.trial_afterwards {
            Some(row) => self.series(row, &question.metrics)?,
            None => Vec::new(),
        };
        let most_samples = |plots: &[Plot<Tally>], name: &str| {
            let of_metric = plots.iter().filter(|plot| plot.name == name);
            of_metric
                .flat_map(|plot| &plot.metric.series)
                .map(|series| series.data.measured)
                .max()
        };
        let is_whole = |name: &String| {
            let Some(plot) = from_the_start.iter().find(|plot| plot.name == *name) else {
                return false;
            };
            let [all, later] = [&from_the_start, &from_the_end]
                .map(|plots| most_samples(plots, name).unwrap_or(0));
            all - later >= fewest_points(question.seconds / plot.metric.timestep.max(1))
        };
        Ok(question.metrics.iter().all(is_whole))
    }

    /// Without their metadata.
    pub fn running_jobs(&mut self, cluster: &str) -> Listing {
        self.list(listing(&of_cluster(cluster), MOST_JOBS, "&state=running"))
    }

    /// Only a failure that comes again is taken for an unreadable archive entry.
    fn list_with_a_second_try(&mut self, span: &Span, length: usize, further: &str) -> Listing {
        match self.list(listing(&span.0, length, further)) {
            Err(Failure::Later(..)) => self.list(listing(&span.0, length, further)),
            jobs => jobs,
        }
    }

    /// Without their metadata.
    pub fn jobs_in(&mut self, span: Span) -> Listing {
        self.list_with_a_second_try(&span, MOST_JOBS, "")
    }

    /// With their metadata. It fails if the archive entry of one of them is unreadable.
    pub fn all_whole_jobs_in(&mut self, span: &Span) -> Listing {
        self.list_with_a_second_try(span, MOST_JOBS, WITH_METADATA)
    }

    /// One job with its metadata, or none if the span has too few. The first has position 0.
    pub fn whole_job_at(&mut self, span: &Span, position: usize) -> Listing {
        let further = format!("{WITH_METADATA}&page={}", position + 1);
        self.list_with_a_second_try(span, 1, &further)
    }

    /// With their metadata. One unreadable archive entry fails a listing for good, and must not hold up
    /// other runs. Such a span gives only its running jobs, for which the server reads no archive.
    pub fn whole_jobs_in(&mut self, spans: &[Span]) -> Vec<Listing> {
        const ALL: &str = WITH_METADATA;
        let requests = Vec::from_iter(spans.iter().map(|span| listing(&span.0, MOST_JOBS, ALL)));
        let pages = self.get_all(&requests);
        let fix = |(mut page, span): (Result<Page, Failure>, &Span)| {
            for further in [ALL, ALL, "&with-metadata=true&state=running"] {
                if let Err(Failure::Later(Setback::Unexplained, _)) = page {
                    page = self.get(listing(&span.0, MOST_JOBS, further));
                }
            }
            page?.whole()
        };
        zip(pages, spans).map(fix).collect()
    }

    /// It reads one job at the most. If that fails for good, there is one.
    pub fn has_more_jobs(&mut self, span: Span, than: usize) -> Result<bool, Failure> {
        match self.list(listing(&span.0, 1, &format!("&page={}", than + 1))) {
            Err(Failure::Later(Setback::Unexplained, _)) => Ok(true),
            jobs => Ok(!jobs?.is_empty()),
        }
    }

    pub fn latest_jobs(&mut self, count: usize, with_metadata: bool) -> Listing {
        let further = if with_metadata { WITH_METADATA } else { "" };
        self.list(listing(&of_cluster(&self.cluster), count, further))
    }

    /// Needs 1.5. The server answers 200 to any body that it can parse.
    pub fn report_machines(&mut self, machines: &[Machine]) -> Result<(), Failure> {
        let node = |machine: &Machine| {
            json!({
                "hostname": machine.host,
                "states": [machine.state.name()],
                "cpusAllocated": machine.cpus.used,
                "memoryAllocated": machine.memory_mb.used,
                "gpusAllocated": machine.gpus.used,
                "jobsRunning": machine.jobs,
            })
        };
        let nodes = Vec::from_iter(machines.iter().map(node));
        let body = json!({"cluster": self.cluster, "nodes": nodes});
        let reply = self.call(Request::new(Method::POST, "nodestate/", &body))?;
        let is_taken = reply.status == 200 && reply.body.trim().is_empty();
        is_taken
            .then_some(())
            .ok_or_else(|| answer::failure(&reply))
    }

    /// Whether the server knows a field that came with 1.4. It fails if the route is switched off.
    /// The request names no cluster, so nothing is stored.
    pub fn probe_start_route(&mut self) -> Result<bool, Failure> {
        let body = json!({"footprint": {}});
        let reply = self.call(Request::new(Method::POST, START_ROUTE, &body))?;
        if reply.status == 400 && answer::server_error(&reply).is_some() {
            Ok(!reply.body.contains("unknown field"))
        } else {
            Err(answer::failure(&reply))
        }
    }

    pub fn clusters(&mut self) -> Result<Vec<ClusterDescription>, Failure> {
        #[derive(Deserialize)]
        struct All {
            clusters: Vec<ClusterDescription>,
        }
        Ok(self.get::<All>(Request::get("clusters/"))?.clusters)
    }

    pub fn cluster_names(&mut self) -> Result<Vec<String>, Failure> {
        Ok(self
            .clusters()?
            .into_iter()
            .map(|cluster| cluster.name)
            .collect())
    }

    fn fetch_topology(&mut self) -> Result<Topology, Failure> {
        let mut all = self.clusters()?.into_iter();
        let Some(own) = all.find(|cluster| cluster.name == self.cluster) else {
            let words = format!("no such cluster: {}", self.cluster);
            return Err(Failure::Outage(OutageCause::UnknownCluster, words));
        };
        Topology::new(own).map_err(|cause| {
            Failure::Later(
                Setback::UnusableTopology,
                format!("cannot use the server's topology: {cause:#}"),
            )
        })
    }

    /// Our cluster's nodes and metrics. The server is asked unless it has told them in the last `seconds`.
    pub fn topology_younger_than(
        &mut self,
        seconds: i64,
        now: i64,
    ) -> Result<Arc<Topology>, Failure> {
        if let Some((fetched_at, topology)) = &self.topology
            && time::is_recent(Some(*fetched_at), seconds, now)
        {
            return Ok(Arc::clone(topology));
        }
        let topology = Arc::new(self.fetch_topology()?);
        self.topology = Some((now, Arc::clone(&topology)));
        Ok(topology)
    }

    pub fn topology(&mut self, now: i64) -> Result<Arc<Topology>, Failure> {
        self.topology_younger_than(TOPOLOGY_LIFE, now)
    }
}
