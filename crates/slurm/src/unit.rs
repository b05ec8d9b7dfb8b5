//! The checks of `slurm-sync.service`, which may do less than whoever runs the check.

use std::{
    collections::HashMap,
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::Context;
use base::{
    config::{Settings, file::DEFAULT_PATH},
    sys::{command::Tools, files, state_dir, users},
};
use ledger::scheduler::Report;

const EDIT: &str = "systemctl edit slurm-sync";

pub struct Unit(HashMap<String, String>);

impl Unit {
    /// `None` if the unit is not installed.
    pub fn find() -> Option<Self> {
        Self::ask().or_else(Self::read)
    }

    /// Where systemd does not answer, as while an image is built.
    fn read() -> Option<Self> {
        let prefixes = ["/etc", "/usr/local/lib", "/usr/lib"].map(Path::new);
        let paths = prefixes.map(|prefix| prefix.join("systemd/system/slurm-sync.service"));
        let read = |path: &PathBuf| files::read_text(path, 1 << 20).ok();
        let text = paths.iter().find_map(read)?;
        Some(Self::of_lines(&format!("Result=success\n{text}")))
    }

    fn of_lines(text: &str) -> Self {
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        let pairs = pairs.map(|(name, value)| (name.into(), value.into()));
        Self(pairs.collect())
    }

    fn ask() -> Option<Self> {
        let properties =
            "--property=LoadState,Result,User,ProtectSystem,ReadWritePaths,StateDirectory";
        let arguments = ["show", properties, "slurm-sync.service"];
        let unit = Self::of_lines(&Tools::default().run("systemctl", &arguments).ok()?);
        (unit.get("LoadState") == "loaded").then_some(unit)
    }

    fn get(&self, property: &str) -> &str {
        self.0.get(property).map_or("", String::as_str)
    }

    /// systemd creates these, and gives them to the unit's user.
    fn is_its_own(&self, path: &Path) -> bool {
        let mut names = self.get("StateDirectory").split_whitespace();
        names.any(|name| path.starts_with(Path::new("/var/lib").join(name)))
    }

    fn may_write(&self, path: &Path) -> bool {
        let mut granted = self.get("ReadWritePaths").split_whitespace();
        self.get("ProtectSystem") != "strict"
            || self.is_its_own(path)
            || granted.any(|directory| path.starts_with(directory.trim_start_matches(['-', '+'])))
    }

    /// Root is the unit's user afterwards: before the first start, no state directory tells who that is.
    pub fn examine(&self, report: &mut Report, settings: &Settings) -> Option<()> {
        let metrics_dir = settings.metrics_file.as_deref().and_then(Path::parent);
        let directory = settings.state_dir.as_path();
        let written = metrics_dir.into_iter().chain([directory]);
        for path in written
            .filter(|path| !self.may_write(path))
            .map(Path::display)
        {
            let problem = format!("its unit may not write to {path}");
            let remedy = format!("{EDIT}, and add under [Service]: ReadWritePaths={path}");
            report.fail("service", problem, remedy);
        }
        if self.get("Result") != "success" && !state_dir::is_locked(directory) {
            let remedy =
                "journalctl -u slurm-sync says why; fix that, then: systemctl restart slurm-sync";
            report.fail("service", "slurm-sync has failed", remedy);
        }
        let user = self.get("User");
        if user.is_empty() {
            return Some(());
        }
        if users::effective_uid() == users::ROOT && !state_dir::is_locked(directory) {
            let become_it = users::uid_of(user).and_then(users::give_up_root);
            let failure = format!("cannot become {user}, the user of its unit");
            let remedy = format!("{EDIT}, and set User= to Slurm's SlurmUser");
            report.attempt("service", become_it.context(failure), &remedy)?;
        }
        if !self.is_its_own(directory) && !files::may_write(files::nearest_existing(directory)) {
            let path = directory.display();
            let remedy = format!("install -d -o {user} -m 700 {path}");
            report.fail("service", format!("{user} cannot write to {path}"), remedy);
        }
        if Path::new(DEFAULT_PATH).exists() {
            let opened =
                File::open(DEFAULT_PATH).with_context(|| format!("cannot read {DEFAULT_PATH}"));
            report.attempt("configuration", opened, &format!("let {user} read it"));
        }
        Some(())
    }
}
