//! `slurm-sync --dry-run`: the usual way of a run, to a ledger in memory and a server that prints.

use std::{
    collections::HashSet,
    io::{self, Write},
};

use base::{
    config::Settings,
    exit::{Abort, Exit, OrExit, Result},
    model::Source,
    sys::{text, time},
};
use cockpit::{
    Api, Failure, OutageCause, Reply, Request, Transport,
    hardware::Hardware,
    sender::{Pass, Sender},
};
use ledger::{
    Ledger,
    scheduler::{self, RunRecorder},
};
use slurm::Cluster;

/// Prints the requests, and answers as an empty server of version 1.5 would.
#[derive(Default)]
struct Printer {
    /// By id and start. The sender repeats a start that no listing shows.
    started: HashSet<[Option<i64>; 2]>,
}

impl Transport for Printer {
    fn call(&mut self, request: &Request) -> std::result::Result<Reply, Failure> {
        if request.method == http::Method::GET {
            return Ok(Reply {
                status: 200,
                body: r#"{"jobs": []}"#.into(),
            });
        }
        let route = request
            .path
            .trim_start_matches("jobs/")
            .trim_end_matches('/');
        let body = &request.body;
        let job: serde_json::Value = serde_json::from_str(body).unwrap_or_default();
        let run = [&job["jobId"], &job["startTime"]].map(serde_json::Value::as_i64);
        if route == "stop_job" || self.started.insert(run) {
            writeln!(
                io::stdout(),
                r#"{{"route":"{route}","body":{}}}"#,
                text::printable_json(body)
            )
            .map_err(|cause| Failure::Outage(OutageCause::NoAnswer, cause.to_string()))?;
        }
        // A stop is answered with the job, of which its own body has enough.
        Ok(match route {
            "stop_job" => Reply {
                status: 200,
                body: body.into(),
            },
            _ => Reply {
                status: 201,
                body: r#"{"msg": "success"}"#.into(),
            },
        })
    }
}

pub struct DryRun<'a> {
    settings: &'a Settings,
    pub ledger: Ledger,
    sender: Sender<Printer>,
}

impl<'a> DryRun<'a> {
    /// Without `source`, the cluster's name stands in.
    pub fn new(settings: &'a Settings, source: Option<Source>) -> Result<Self> {
        let cluster = match &settings.cluster {
            Some(name) => name.clone(),
            None => Cluster::new(settings).default_name()?,
        };
        let hardware = Hardware::new(settings).or_exit(Exit::Config)?;
        hardware.map_health().or_exit(Exit::Config)?;
        let mut ledger = Ledger::in_memory()?;
        service::admit(
            &mut ledger,
            source.unwrap_or_else(|| Source::Assumed(cluster.clone())),
        )?;
        let api = Api::new(Printer::default(), cluster);
        Ok(Self {
            settings,
            ledger,
            sender: Sender::new(api, hardware, settings).for_a_dry_run(),
        })
    }

    /// Prints the requests for what `poll` records. The inner error is the poll's.
    pub fn show<T>(
        &mut self,
        poll: impl FnOnce(&mut RunRecorder) -> scheduler::Result<T>,
    ) -> Result<scheduler::Result<T>> {
        let polled = poll(&mut RunRecorder::new(&mut self.ledger, self.settings));
        loop {
            match self.sender.pass(&mut self.ledger, time::now(), || true)? {
                Pass::Idle => return Ok(polled),
                Pass::Delivered(_) => {}
                Pass::Interrupted(..) | Pass::Unreachable(_) => return Err(Abort::OutputClosed),
            }
        }
    }
}
