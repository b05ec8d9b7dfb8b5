//! The checks of `slurm-sync.service`, which may do less than whoever runs the check.

use std::{collections::HashMap, fs::File, path::Path};

use anyhow::Context;

use crate::{
    config::{Settings, file::DEFAULT_PATH},
    scheduler::Report,
    sys::{command::Tools, files, state_dir, users},
};

const EDIT: &str = "systemctl edit slurm-sync";

pub struct Unit(HashMap<String, String>);

impl Unit {
    /// `None` if the unit is not installed.
    pub fn find() -> Option<Self> {
        Self::ask().or_else(Self::read)
    }

    /// Where systemd does not answer, as while an image is built.
    fn read() -> Option<Self> {
        let file = |prefix: &str| {
            files::read_text(
                &Path::new(prefix).join("systemd/system/slurm-sync.service"),
                1 << 20,
            )
            .ok()
        };
        let text = ["/etc", "/usr/local/lib", "/usr/lib"]
            .into_iter()
            .find_map(file)?;
        Some(Self::of_lines(&format!("Result=success\n{text}")))
    }

    fn of_lines(text: &str) -> Self {
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        Self(
            pairs
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }

    fn ask() -> Option<Self> {
        let properties =
            "--property=LoadState,Result,User,ProtectSystem,ReadWritePaths,StateDirectory";
        let shown = Tools::default()
            .run("systemctl", &["show", properties, "slurm-sync.service"])
            .ok()?;
        let unit = Self::of_lines(&shown);
        if unit.get("LoadState") == "loaded" {
            Some(unit)
        } else {
            None
        }
    }

    fn get(&self, property: &str) -> &str {
        self.0.get(property).map_or("", String::as_str)
    }

    /// systemd creates these, and gives them to the unit's user.
    fn is_its_own(&self, path: &Path) -> bool {
        self.get("StateDirectory")
            .split_whitespace()
            .any(|name| path.starts_with(Path::new("/var/lib").join(name)))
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
        for path in metrics_dir
            .into_iter()
            .chain([&*settings.state_dir])
            .filter(|path| !self.may_write(path))
        {
            report.fail(
                "service",
                format!("its unit may not write to {}", path.display()),
                format!(
                    "{EDIT}, and add under [Service]: ReadWritePaths={}",
                    path.display()
                ),
            );
        }
        if self.get("Result") != "success" && !state_dir::is_locked(&settings.state_dir) {
            report.fail(
                "service",
                "slurm-sync has failed",
                "journalctl -u slurm-sync says why; mend that, then: systemctl restart slurm-sync",
            );
        }
        let user = self.get("User");
        if user.is_empty() {
            return Some(());
        }
        if users::effective_uid() == users::ROOT && !state_dir::is_locked(&settings.state_dir) {
            report.attempt(
                "service",
                become_user(user)
                    .with_context(|| format!("cannot become {user}, the user of its unit")),
                &format!("{EDIT}, and set User= to Slurm's SlurmUser"),
            )?;
        }
        let directory = &settings.state_dir;
        if !self.is_its_own(directory) && !files::may_write(files::nearest_existing(directory)) {
            report.fail(
                "service",
                format!("{user} cannot write to {}", directory.display()),
                format!("install -d -o {user} -m 700 {}", directory.display()),
            );
        }
        if Path::new(DEFAULT_PATH).exists() {
            let opened =
                File::open(DEFAULT_PATH).with_context(|| format!("cannot read {DEFAULT_PATH}"));
            report.attempt("configuration", opened, &format!("let {user} read it"));
        }
        Some(())
    }
}

fn become_user(name: &str) -> anyhow::Result<()> {
    let uid = Tools::default().run("id", &["-u", "--", name])?;
    Ok(users::give_up_root(uid.trim().parse()?)?)
}
