//! `slurm-sync --dry-run`: the usual way of a run, to a ledger in memory and a server that prints.

use std::{io, io::Write, thread};

use crate::{
    cli::exit::{Exit, OrExit, Result},
    cockpit::{
        Api, Failure, OutageCause, Reply, Transport,
        sender::{Pass, Sender},
    },
    config::Settings,
    hardware::Hardware,
    ledger::Ledger,
    slurm::{
        Cluster,
        poll::{Poller, QueueView},
        record::RecordRules,
    },
    sys::{text, time},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Polls {
    One,
    Endless,
}

/// Prints the requests, and answers as an empty server of version 1.5 would.
struct Printer;

impl Transport for Printer {
    fn call(&mut self, path: &str, body: Option<&[u8]>) -> std::result::Result<Reply, Failure> {
        let Some(body) = body else {
            return Ok(Reply {
                status: 200,
                body: r#"{"jobs": []}"#.into(),
            });
        };
        let route = path.trim_start_matches("jobs/").trim_end_matches('/');
        let body = String::from_utf8_lossy(body);
        match writeln!(
            io::stdout(),
            r#"{{"route":"{route}","body":{}}}"#,
            text::printable_json(&body)
        ) {
            Ok(()) => Ok(Reply {
                status: 201,
                body: String::new(),
            }),
            Err(cause) => Err(Failure::Outage(OutageCause::NoAnswer, cause.to_string())),
        }
    }
}

pub fn run(view: &mut impl QueueView, settings: &Settings, polls: Polls) -> Result<()> {
    let cluster = match &settings.cluster {
        Some(name) => name.clone(),
        None => Cluster::new(settings).default_name()?,
    };
    let hardware = Hardware::new(settings).or_exit(Exit::Config)?;
    hardware.map_health().or_exit(Exit::Config)?;
    let mut sender = Sender::new(Api::new(Printer, cluster), hardware, settings.tag_runs)
        .without_the_servers_topology();
    let mut ledger = Ledger::in_memory()?;
    let mut poller = Poller::new(RecordRules::new(settings), &ledger)?;
    loop {
        let mut output_is_closed = false;
        let polled = poller.poll(view, &mut |facts| {
            ledger.record(settings, facts, time::now())?;
            while !output_is_closed {
                match sender.pass(&mut ledger, time::now(), || true)? {
                    Pass::Idle => break,
                    Pass::Delivered(_) => {}
                    Pass::Interrupted { .. } | Pass::Unreachable(_) => output_is_closed = true,
                }
            }
            Ok(())
        });
        if polls == Polls::One || output_is_closed {
            polled?;
            return Ok(());
        }
        if let Err(cause) = polled {
            log::error!("{cause}");
        }
        thread::sleep(settings.slurm.poll_interval);
    }
}
