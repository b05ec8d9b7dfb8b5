//! Tells the story of single runs, from the ledger and the server.

use std::sync::Arc;

use base::{
    exit::Result,
    model::{Binding, Ending, Fact, Run, Sharing},
    sys::{text, time},
};
use cockpit::{
    Api, Connection, Failure, Index, Progress, ServerJob, Tracked,
    archive::Coverage,
    comparison,
    delivery::StoppedBy,
    hardware::{Hardware, topology::Topology},
    link,
    sender::Sender,
    watch::Watcher,
};
use ledger::{Cursor, Ledger, Topic, scheduler::ServiceState};

use super::{
    load,
    story::{RunStory, Stored, Verdict},
};
use crate::commands::{
    plots::{self, Survey},
    site::Site,
};

/// Seconds within which a running service has seen a run.
const TIME_TO_NOTICE: i64 = 90;

pub struct Inquiry<'a> {
    site: &'a Site,
    ledger: &'a Ledger,
    /// It sends nothing. `None` without a server, and once that has failed.
    server: Option<Sender<Connection>>,
    pub failure: Option<Failure>,
    topology: Option<Arc<Topology>>,
    /// Taken for the first run that lacks data.
    survey: Option<Survey>,
    watcher: Option<Watcher>,
}

/// What the server says of a run.
enum Record {
    Found(Box<ServerJob>),
    Missing,
    NotAsked,
}

impl<'a> Inquiry<'a> {
    pub fn new(site: &'a Site, ledger: &'a Ledger, binding: &Binding) -> Self {
        let settings = &site.settings;
        let server = settings.server().map(|server| {
            let hardware = Hardware::new(settings)
                .unwrap_or_default()
                .without_warnings();
            let mut sender = Sender::new(Api::connect(&server), hardware, settings);
            sender.index = Index::new(binding.clone(), settings.origin);
            sender
        });
        Self {
            site,
            ledger,
            server,
            failure: None,
            topology: None,
            survey: None,
            watcher: Watcher::connect(settings),
        }
    }

    fn record_of(&mut self, run: &Run) -> Record {
        let Some(server) = &mut self.server else {
            return Record::NotAsked;
        };
        match server
            .index
            .records(&mut server.api, run)
            .map(|mut jobs| jobs.pop())
        {
            Ok(None) => Record::Missing,
            Ok(Some(job)) => {
                self.topology = server.api.topology(time::now()).ok();
                Record::Found(Box::new(job))
            }
            Err(failure) => {
                self.failure = Some(failure);
                self.server = None;
                Record::NotAsked
            }
        }
    }

    /// The start of a command for this very cluster.
    fn command(&self, words: &str) -> String {
        format!("{} {words}", self.site.settings.invocation)
    }

    fn resend(&self, story: &RunStory) -> String {
        self.command(&format!("resend --id {} --yes", story.id))
    }

    fn then_resend(&self, remedy: &str, story: &RunStory) -> String {
        format!("{remedy}, then run: {}", self.resend(story))
    }

    pub fn of_entry(&mut self, entry: &Tracked) -> Result<RunStory> {
        let delivery = &entry.delivery;
        let verdict = match Progress::of(entry) {
            Progress::Refused => Verdict::Refused,
            Progress::Pending => Verdict::Waiting,
            Progress::Erased => Verdict::Erased,
            _ if entry.end.is_none() => Verdict::Running,
            _ => Verdict::Delivered,
        };
        let mut story = RunStory::new(
            &entry.run,
            entry.end,
            &entry.epilogue,
            entry.suspended,
            verdict,
        );
        story.run_number = entry.number;
        story.job_id = delivery.has_record().then_some(entry.delivery.id());
        match verdict {
            Verdict::Refused => {
                let reason = delivery.complaint().unwrap_or_default();
                story.fault(
                    format!("the server has refused it: {reason}"),
                    format!(
                        "fix the cause, then run: {}",
                        self.command(&format!("retry --id {}", story.id))
                    ),
                );
            }
            Verdict::Waiting => self.tell_why_it_waits(&mut story, entry)?,
            _ => {}
        }
        if let Some(conflict) = &delivery.copy().conflict {
            story.fault(conflict, self.resend(&story));
        }
        if entry.end.is_some_and(|end| end.inferred) {
            story.note("the scheduler did not tell how or when it ended, so its ending is a guess");
        }
        // The server itself is asked about its archive.
        for gap in delivery
            .copy()
            .gaps
            .iter()
            .filter(|gap| !gap.is_of_the_archive())
        {
            let message = format!("it was sent {}", gap.explanation());
            match gap.remedy(&self.site.settings.invocation) {
                Some(remedy) => story.fault(message, self.then_resend(&remedy, &story)),
                None => story.note(message),
            }
        }

        if delivery.copy().stopped_by == StoppedBy::OneRecordForAll {
            story.job_id = None;
            story
                .note("it is part of the record that cc-slurm-adapter made of the job's first run");
        } else if delivery.has_record() {
            match self.record_of(&entry.run) {
                Record::Found(job) => {
                    self.compare(&mut story, entry, &job);
                    self.tell_of_record(&mut story, &entry.run, &job);
                    self.tell_of_data(&mut story, &job, delivery.is_late());
                }
                Record::Missing if delivery.is_in_the_cache() => story.note(
                    "ClusterCockpit has taken its start, and usually lists it within two minutes",
                ),
                Record::Missing if !delivery.is_replacing() => {
                    story.verdict = Verdict::NotRecorded;
                    story.fault(
                        "the server took it, and no longer has it",
                        self.command(&format!("reconcile --since @{}", entry.run.key.start)),
                    );
                }
                Record::Missing | Record::NotAsked => {}
            }
        }
        Ok(story)
    }

    fn tell_why_it_waits(&self, story: &mut RunStory, entry: &Tracked) -> Result<()> {
        for hold in self.ledger.holds_of(entry.row)? {
            story.note(format!(
                "it is not sent yet, because ccsync waits for the scheduler to tell {}; after {} it is sent anyway",
                hold.lack.in_words(),
                time::local(hold.until)
            ));
        }
        let own_cause = entry.delivery.complaint().map(str::to_owned);
        if self.site.settings.is_read_only {
            story.note("nothing is sent while read_only is on");
        } else if !self.site.scheduler.has_server() {
            story.fault("no server is configured", self.command("check"));
        } else if self.site.service_state() == ServiceState::Stopped {
            story.fault(
                "the service is not running",
                self.site.scheduler.advice_if_stopped(),
            );
        } else if let Some(cause) = self.ledger.problem(Topic::Delivery)?.or(own_cause) {
            story.fault(format!("delivery fails: {cause}"), self.command("check"));
        }
        Ok(())
    }

    fn compare(&mut self, story: &mut RunStory, entry: &Tracked, job: &ServerJob) {
        let preview = self
            .server
            .as_mut()
            .and_then(|server| server.preview(entry, time::now()).ok());
        let content_fields = job.content.fields().map(|(name, _)| name);
        let differences = preview.iter().flat_map(|preview| &preview.differences);
        let mut differing = Vec::from_iter(differences.map(|difference| difference.field.as_str()));
        differing.retain(|field| content_fields.contains(field));
        if !differing.is_empty() {
            story.fault(
                format!(
                    "the present settings would give it other {}",
                    differing.join(" and ")
                ),
                self.resend(story),
            );
        }
        if !Progress::of(entry).is_up_to_date() {
            return;
        }
        match comparison::of_ending(job, entry.end, &entry.delivery) {
            comparison::Verdict::Agrees | comparison::Verdict::KnowsBetter => {}
            comparison::Verdict::StillRunning => {
                story.fault(
                    "the server still has it as running",
                    self.command("reconcile"),
                );
            }
            comparison::Verdict::OurGuess(conflict) => story.fault(conflict, self.resend(story)),
            comparison::Verdict::Differs(conflict) if entry.end.is_none() => {
                story.fault(conflict, self.command("reconcile"))
            }
            comparison::Verdict::Differs(conflict) => story.fault(conflict, self.resend(story)),
        }
    }

    /// What keeps a stored job from having its plots.
    fn tell_of_record(&self, story: &mut RunStory, run: &Run, job: &ServerJob) {
        let resources = &job.content.resources;
        let mut unknown_gpus = Vec::new();
        let mut shares_a_core = false;
        for node in resources {
            if let Some(kind) = self
                .topology
                .as_ref()
                .and_then(|topology| topology.of_host(&node.hostname))
            {
                shares_a_core |= kind.splits_a_core(&node.hwthreads);
                unknown_gpus.extend(
                    node.accelerators
                        .iter()
                        .filter(|id| !kind.accelerators.contains(id))
                        .map(|id| format!("{id} on {}", node.hostname)),
                );
            }
        }
        if !unknown_gpus.is_empty() {
            story.fault(
                format!(
                    "it has no GPU plots, because the server's topology lacks {}",
                    text::some_of(&unknown_gpus, 3)
                ),
                self.then_resend(
                    &format!("fix the problems that {} lists", self.command("check")),
                    story,
                ),
            );
        }
        if run.sharing != Sharing::Exclusive && job.content.nodes_with_cpu_ids() < resources.len() {
            story.note("without CPU ids, its plots show the load of the whole node");
        }
        if shares_a_core {
            story.note("it had only some threads of a core, so that core's plot includes the load of the others; its footprint does not");
        }

        story.job_id = Some(job.job_id);
        story.stored = Some(Stored {
            cluster: job.cluster.clone(),
            state: job.job_state.clone(),
            duration: job.duration,
            resources: resources.clone(),
            link: link::to_row(
                self.site.settings.url.as_deref().unwrap_or_default(),
                job.row,
            ),
        });
    }

    fn tell_of_data(&mut self, story: &mut RunStory, job: &ServerJob, is_late: bool) {
        if job.is_running() {
            load::tell(story, job, self.watcher.as_mut(), self.site);
        }
        let Some(Sender { api, .. }) = &mut self.server else {
            return;
        };
        let metrics = self
            .topology
            .as_ref()
            .map_or(&[][..], |topology| &topology.metrics);
        let coverage = match plots::coverage(api, &mut self.watcher, job, metrics) {
            Ok(Some(Coverage::Whole)) => return,
            Ok(Some(coverage)) => coverage,
            Ok(None) if job.has_been_archived() && job.statistics.is_empty() => {
                return story.note("it has no plots, which is usual for such a short run");
            }
            Ok(None) => return,
            Err(failure) => {
                return story.note(format!(
                    "the server does not tell whether it has data: {failure}"
                ));
            }
        };
        if coverage == Coverage::Nothing && is_late && !job.is_running() {
            story.note(
                "it was found after its start, so the metric store may no longer have had its data",
            );
        }
        if self.survey.is_none() {
            self.survey = Some(Survey::take(api, &mut self.watcher, metrics).unwrap_or_default());
        }
        if let Some(diagnosis) = self
            .survey
            .as_ref()
            .and_then(|survey| survey.diagnose(job, coverage))
        {
            story.fault(
                format!("on {} {}", job.content.first_host(), diagnosis.cause),
                diagnosis.remedy,
            );
        }
    }

    /// For a run that the scheduler has ended, and the ledger has not.
    pub fn tell_of_unseen_end(&self, story: &mut RunStory, end: Ending) {
        story.verdict = story.verdict.min(Verdict::Waiting);
        let message = format!(
            "it has ended as {} at {}, which the ledger does not have yet",
            end.outcome.name(),
            time::local(end.time)
        );
        if self.site.service_state() == ServiceState::Stopped {
            story.fault(
                format!("{message}, because the service is not running"),
                self.site.scheduler.advice_if_stopped(),
            );
        } else if time::now() - end.time > TIME_TO_NOTICE {
            story.fault(message, self.command("reconcile"));
        } else {
            story.note(message);
        }
    }

    /// For a run that the scheduler has, and the ledger does not.
    pub fn of_unrecorded(&mut self, fact: &Fact, run: &Run) -> Result<RunStory> {
        let end = fact.end();
        let mut story = RunStory::new(run, end, fact.epilogue(), 0, Verdict::NotRecorded);
        let record = self.record_of(run);
        if let Record::Found(job) = record {
            story.verdict = if job.is_running() {
                Verdict::Running
            } else {
                Verdict::Delivered
            };
            self.tell_of_record(&mut story, run, &job);
            self.tell_of_data(&mut story, &job, false);
            if job.is_running() && end.is_some() {
                story.fault(
                    "the server still has it as running",
                    self.command("reconcile"),
                );
            }
        } else if self.ledger.is_erased(run, end)? {
            story.verdict = Verdict::Erased;
        } else if matches!(record, Record::NotAsked) && self.ledger.has_pruned(&run.key)? {
            story.verdict = Verdict::Delivered;
            story.note("it was delivered, and has since left the ledger because of its age");
        } else if let Some(reason) = self.site.settings.ignore.reason(fact) {
            story.verdict = Verdict::Ignored;
            story.note(reason);
        } else {
            self.tell_why_it_is_missing(&mut story, run, end)?;
        }
        Ok(story)
    }

    fn tell_why_it_is_missing(
        &self,
        story: &mut RunStory,
        run: &Run,
        end: Option<Ending>,
    ) -> Result<()> {
        let import = match end {
            Some(end) => self.command(&format!(
                "backfill --since @{} --until @{}",
                end.time,
                end.time + 1
            )),
            None => self.command("reconcile"),
        };
        let age = time::now() - run.key.start;
        if self.ledger.is_forgotten(&run.key)? {
            story.fault("it was dropped with ccsync forget", import);
        } else if self.site.service_state() == ServiceState::Stopped
            && (end.is_none() || age < TIME_TO_NOTICE)
        {
            story.fault(
                "the service is not running",
                self.site.scheduler.advice_if_stopped(),
            );
        } else if let Some(cause) = self.ledger.problem(Topic::Intake)? {
            story.fault(
                format!("the service cannot record runs: {cause}"),
                self.command("check"),
            );
        } else if age < TIME_TO_NOTICE
            && run.key.start >= self.ledger.cursor(Cursor::UsageFrom)?.unwrap_or(0)
        {
            story.verdict = Verdict::Waiting;
            story.note("it has only just started, and the service has not seen it yet");
        } else {
            story.fault("the ledger lacks it: the service was not running then, or ignored it under other settings", import);
        }
        Ok(())
    }
}
