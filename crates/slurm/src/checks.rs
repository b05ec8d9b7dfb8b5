//! What `ccsync check` tests for Slurm alone.

use base::{
    config::{HostNames, Settings, clusters::Clusters},
    model::Machine,
    sys::{files, state_dir, text, users},
};
use ledger::scheduler::{Checks, Flaw, Report, Scheduler};

use crate::{
    Controller, prolog, roster,
    tools::{database, nodes},
    unit::Unit,
};

pub struct ClusterChecks<'a> {
    pub cluster: &'a dyn Scheduler,
    pub settings: &'a Settings,
    pub unit: Option<Unit>,
}

impl Checks for ClusterChecks<'_> {
    fn configuration(&self, report: &mut Report) {
        for warning in self.settings.warnings() {
            let remedy = "remove it once the adapter is gone for good";
            report.warn("configuration", warning, remedy);
        }
        if !self.cluster.has_server() {
            let problem = "no url is set, so runs are recorded but not sent";
            let remedy = "set url and token_file, then restart slurm-sync";
            report.fail("configuration", problem, remedy);
        }
    }

    /// `slurm-sync` can run as any user.
    fn state_owner(&self, _: &mut Report) -> Option<()> {
        Some(())
    }

    fn confinement(&self, report: &mut Report) -> Option<()> {
        match &self.unit {
            Some(unit) => unit.examine(report, self.settings),
            None => self.without_a_unit(report),
        }
    }

    fn service(&self, report: &mut Report, is_running: bool) {
        let start = "systemctl enable --now slurm-sync";
        match (is_running, self.has_run()) {
            (true, _) => report.pass("service", "slurm-sync is running"),
            _ if report.has_failed("service") => {}
            // Before the first start that is as it should be.
            (false, false) => report.warn("service", "slurm-sync has not run yet", start),
            (false, true) => {
                let remedy = format!("{start}; journalctl -u slurm-sync says why it ended");
                report.fail("service", "slurm-sync is not running", remedy);
            }
        }
    }

    fn recovery(&self, report: &mut Report) {
        if let Err(cause) = self.cluster.check_history() {
            report.warn("history", cause, "set up slurmdbd, or a run that ends while the service is down for long cannot be recovered");
        }
        if let Some(Flaw { message, remedy }) = self.cluster.flaw_of_history() {
            report.warn("history", message, remedy);
        }
        let Ok(controller) = Controller::ask(&self.settings.tools) else {
            return;
        };
        if controller.has_accounting
            && let Some(hidden) = database::hidden_history(&self.settings.tools)
        {
            report.fail("history", hidden.reason, hidden.remedy);
        }
        let interval = self.settings.slurm.poll_interval().as_secs();
        let age = controller.min_job_age;
        if (1..2 * interval).contains(&age) {
            let risk = format!(
                "Slurm forgets a job after {age} s, so a poll every {interval} s can miss it"
            );
            report.warn("scheduler", risk, "set interval to well below MinJobAge");
        }
        if controller.limits_requests && !controller.trusts_us() {
            report.warn("scheduler", format!("rl_enable limits the requests of {}, so a burst of jobs can lose GPU ids and scripts", users::own_name()), "run slurm-sync as SlurmUser, who is exempt");
        }
    }

    fn ids(&self, report: &mut Report) {
        self.host_names(report);
        self.hook(report);
        self.other_clusters(report);
    }

    fn efficiency(&self, report: &mut Report) {
        let Ok(controller) = Controller::ask(&self.settings.tools) else {
            return;
        };
        let message = if !controller.has_accounting || !self.settings.slurm.asks_for_steps {
            "runs have no CPU time and no peak memory; those need slurmdbd, JobAcctGatherType and step_usage"
        } else if !controller.gathers_usage {
            "runs have no peak memory; that needs JobAcctGatherType=jobacct_gather/cgroup in slurm.conf"
        } else {
            "Slurm accounts each run's CPU time and peak memory"
        };
        report.pass("efficiency", format!("{message}; if you have GPUs, their load comes from the server's metrics, or from Slurm with AutoDetect in gres.conf"));
    }

    fn restart_command(&self) -> &'static str {
        "systemctl restart slurm-sync"
    }
}

impl ClusterChecks<'_> {
    fn has_run(&self) -> bool {
        self.settings.state_dir.join(state_dir::LEDGER).exists()
    }

    /// Before the first start nothing tells who will run the service, and root can read any file.
    fn without_a_unit(&self, report: &mut Report) -> Option<()> {
        if users::effective_uid() != users::ROOT || self.has_run() {
            return Some(());
        }
        let controller = Controller::ask(&self.settings.tools).ok();
        let slurm_uid = controller.and_then(|controller| controller.slurm_uid);
        let Some(uid) = slurm_uid.filter(|uid| *uid != users::ROOT) else {
            let directory = self.settings.state_dir.display();
            report.warn(
                "service",
                "the checks below are made as root, so they do not show whether another user can read the token",
                format!("if another user is to run it: install -d -o USER -m 700 {directory}, and check again"),
            );
            return Some(());
        };
        let given_up = users::give_up_root(uid);
        report.attempt("service", given_up, "run this as Slurm's SlurmUser")?;
        let user = users::name_of(uid);
        let message = format!("the checks below are made as {user}, who is Slurm's SlurmUser");
        report.pass("service", message);
        Some(())
    }

    fn host_names(&self, report: &mut Report) {
        if self.settings.host_names == HostNames::OfTheOs {
            return;
        }
        let machines = nodes::ask(&self.settings.tools, &[]).unwrap_or_default();
        let case = |node: &Machine| Some(format!("{} is {}", node.host, node.other_name.as_ref()?));
        let cases = Vec::from_iter(machines.iter().filter_map(case));
        if !cases.is_empty() {
            let cases = text::some_of(&cases, 3);
            report.warn(
                "hosts",
                format!("some nodes have another NodeHostname, which is the name that the metric collector sends: {cases}"),
                "if the metrics and cluster.json have those names, set node_hostname = true",
            );
        }
    }

    fn other_clusters(&self, report: &mut Report) {
        let Ok(mut others) = roster::of_slurmdbd(&self.settings.tools) else {
            return;
        };
        let slurm = &self.settings.slurm;
        let is_unlisted =
            |name: &&String| slurm.clusters == Clusters::All && !others.contains(*name);
        if let Some(name) = slurm.sections.clusters().find(is_unlisted) {
            report.warn(
                "clusters",
                format!("the configuration has a section for {name}, which slurmdbd does not list as running"),
                "fix the name, or start that cluster",
            );
        }
        let served = match &slurm.clusters {
            Clusters::Own => Vec::from_iter(self.cluster.source()),
            Clusters::Listed(names) => names.clone(),
            Clusters::All => return,
        };
        others.retain(|name| !served.contains(name));
        if !others.is_empty() {
            let others = Vec::from_iter(others).join(", ");
            report.warn(
                "clusters",
                format!("slurmdbd also has {others}, whose jobs are not recorded here"),
                "unless another slurm-sync serves them, add them to the key clusters, or set that to \"all\"",
            );
        }
    }

    fn hook(&self, report: &mut Report) {
        let Ok(controller) = Controller::ask(&self.settings.tools) else {
            return;
        };
        let is_ours = |line: &String| line.ends_with(prolog::PROGRAM);
        if !controller.prologs.iter().any(is_ours) {
            let interval = self.settings.slurm.poll_interval().as_secs();
            if self.settings.slurm.is_from_the_adapter && interval > 5 {
                return report.warn("prolog", format!("slurmPollInterval is {interval} s, so a job that is shorter than that can lose its GPU ids"), format!("remove that key to get 5 s, or set PrologSlurmctld to {}", prolog::PROGRAM));
            }
            return report.pass("prolog", format!("the optional hook {} is not in PrologSlurmctld; without it, a GPU job that is shorter than a poll has no GPU ids", prolog::PROGRAM));
        }
        let directory = self.settings.state_dir.join(prolog::DIRECTORY);
        let path = directory.join(prolog::last_result(&controller.cluster));
        match files::read_text(&path, 1 << 20) {
            Ok(cause) if cause.is_empty() => report.pass("prolog", "the hook has noted the last job's allocation"),
            Ok(cause) => report.fail("prolog", format!("the hook has failed for the last job: {cause}"), "Slurm gives it no PATH, so it may need slurm_bin_dir and slurm_conf"),
            Err(_) => report.warn("prolog", "the hook has not noted any job yet", "run a job; slurm-sync must be on the controller's machine, and SlurmUser able to read the configuration and write to the state directory"),
        }
    }
}
