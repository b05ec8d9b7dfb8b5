//! Runs the schedulers' commands: no shell, a fixed environment, a time limit and a size limit.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Read, Seek, Write},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};

use super::text::{self, cut};

/// A million pending Slurm jobs print about 1.1 GB of text.
pub const MAX_OUTPUT: u64 = 2 << 30;

/// What tells the commands where their scheduler is. `SQUEUE_USERS` and its like would hide jobs.
const PASSED_ON: [&str; 8] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "CONDOR_CONFIG",
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_JWT",
    "SLURM_SACK_SOCKET",
    "TZ",
];

/// `_CONDOR_X` sets HTCondor's knob `X`, in any letter case. Its marks on a family of processes are no knobs.
fn is_a_knob(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    name.starts_with("_CONDOR_") && !name.starts_with("_CONDOR_ANCESTOR_")
}

/// The part of our environment that a child gets.
pub fn environment() -> impl Iterator<Item = (OsString, OsString)> {
    env::vars_os().filter(|(name, _)| {
        name.to_str()
            .is_some_and(|name| PASSED_ON.contains(&name) || is_a_knob(name))
    })
}

#[derive(Clone, Debug)]
pub struct Tools {
    /// Where the commands are, if not in `PATH`.
    pub directory: Option<PathBuf>,
    pub timeout: Duration,
    /// They win over those that are passed on.
    variables: Vec<(String, OsString)>,
    /// By command. They come before its other arguments.
    options: Vec<(&'static str, String)>,
}

impl Default for Tools {
    fn default() -> Self {
        Self {
            directory: None,
            timeout: Duration::from_secs(120),
            variables: Vec::new(),
            options: Vec::new(),
        }
    }
}

impl Tools {
    pub fn set_variable(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.push((name.into(), value.into()));
    }

    pub fn add_option(&mut self, command: &'static str, option: String) {
        self.options.push((command, option));
    }

    /// The same commands, with no more than this time.
    pub fn within(&self, timeout: Duration) -> Self {
        Self {
            timeout: self.timeout.min(timeout),
            ..self.clone()
        }
    }

    pub fn has_option(&self, start: &str) -> bool {
        let mut options = self.options.iter();
        options.any(|(_, option)| option.starts_with(start))
    }

    /// The standard output of a command that succeeded.
    pub fn run(&self, name: &str, arguments: &[impl AsRef<OsStr>]) -> Result<String> {
        let began = Instant::now();
        let child = self.spawn(name, arguments, Stdio::null(), Stdio::piped())?;
        let output = see_through(name, child, |child| {
            collect(child, self.timeout, MAX_OUTPUT)
        });
        let words = arguments.iter().map(|word| word.as_ref().to_string_lossy());
        log::debug!(
            "command: {name} {}: {:.1?}",
            cut(&Vec::from_iter(words).join(" "), 100),
            began.elapsed()
        );
        output
    }

    /// The same in a temporary file, for a command that may take `times` as long as others.
    pub fn run_into_file(&self, name: &str, arguments: &[&str], times: u32) -> Result<File> {
        let mut file = tempfile::tempfile().context("cannot create a temporary file")?;
        let child = self.spawn(name, arguments, Stdio::null(), file.try_clone()?.into())?;
        see_through(name, child, |child| {
            Watch::new(child, self.timeout * times)?.until_success(child)
        })?;
        file.rewind()?;
        Ok(file)
    }

    /// Runs a command that reads `input`, and whose output does not matter.
    pub fn feed(&self, name: &str, input: &[u8]) -> Result<()> {
        let mut file = tempfile::tempfile().context("cannot create a temporary file")?;
        file.write_all(input)?;
        file.rewind()?;
        let child = self.spawn(name, &[] as &[&str], file.into(), Stdio::null())?;
        see_through(name, child, |child| {
            Watch::new(child, self.timeout)?.until_success(child)
        })
    }

    fn sets(&self, variable: &OsStr) -> bool {
        self.variables
            .iter()
            .any(|(name, _)| variable.eq_ignore_ascii_case(name))
    }

    fn spawn(
        &self,
        name: &str,
        arguments: &[impl AsRef<OsStr>],
        input: Stdio,
        output: Stdio,
    ) -> Result<Child> {
        let program = self.directory.clone().unwrap_or_default().join(name);
        let options = self.options.iter().filter(|(command, _)| *command == name);
        Command::new(&program)
            .args(options.map(|(_, option)| option))
            .args(arguments)
            .env_clear()
            .envs(environment().filter(|(name, _)| !self.sets(name)))
            .envs(self.variables.iter().cloned())
            .envs([
                ("LC_ALL", "C"),
                ("SLURM_TIME_FORMAT", "%s"),
                ("SLURM_JSON", "compact"),
                ("SLURM_BITSTR_LEN", "0"),
            ])
            .current_dir("/")
            .stdin(input)
            .stdout(output)
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))
    }
}

fn see_through<T>(
    name: &str,
    mut child: Child,
    wait: impl FnOnce(&mut Child) -> Result<T>,
) -> Result<T> {
    let result = wait(&mut child);
    if result.is_err() {
        let _ = child.kill();
        let _ = child.wait();
    }
    result.with_context(|| format!("{name} failed"))
}

fn read_in_background(pipe: impl Read + Send + 'static, limit: u64) -> mpsc::Receiver<String> {
    let (done, result) = mpsc::channel();
    thread::spawn(move || {
        if let Ok(output) = io::read_to_string(text::decoder(pipe.take(limit))) {
            let _ = done.send(output);
        }
    });
    result
}

/// A command's time limit, and what it says on standard error.
struct Watch {
    began: Instant,
    timeout: Duration,
    complaints: mpsc::Receiver<String>,
}

impl Watch {
    fn new(child: &mut Child, timeout: Duration) -> Result<Self> {
        let complaints = read_in_background(child.stderr.take().context("no output")?, 16 << 20);
        Ok(Self {
            began: Instant::now(),
            timeout,
            complaints,
        })
    }

    fn too_late(&self) -> String {
        format!("it did not finish within {} s", self.timeout.as_secs())
    }

    fn until_success(&self, child: &mut Child) -> Result<()> {
        let status = loop {
            match child.try_wait()? {
                Some(status) => break status,
                None if self.began.elapsed() > self.timeout => bail!(self.too_late()),
                None => thread::sleep(Duration::from_millis(1)),
            }
        };
        if !status.success() {
            let complaints = self
                .complaints
                .recv_timeout(Duration::from_secs(1))
                .unwrap_or_default();
            let words: Vec<&str> = cut(&complaints, 400).split_whitespace().collect();
            bail!("{} ({status})", words.join(" "));
        }
        Ok(())
    }
}

fn collect(child: &mut Child, timeout: Duration, limit: u64) -> Result<String> {
    let watch = Watch::new(child, timeout)?;
    let output = read_in_background(child.stdout.take().context("no output")?, limit + 1);
    let output = output
        .recv_timeout(timeout)
        .ok()
        .with_context(|| watch.too_late())?;
    ensure!(
        output.len() as u64 <= limit,
        "it printed more than the limit of {limit} bytes"
    );
    watch.until_success(child)?;
    Ok(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(tools: &Tools, script: &str) -> String {
        format!("{:#}", tools.run("sh", &["-c", script]).unwrap_err())
    }

    #[test]
    fn controls_the_environment() {
        let environment = Tools::default().run("env", &[""; 0]).unwrap();
        assert!(environment.contains("SLURM_TIME_FORMAT=%s"));
        assert!(!environment.contains("CARGO_"), "{environment}");
    }

    #[test]
    fn reports_failure_and_delay() {
        assert_eq!(
            failure(&Tools::default(), "echo no way >&2; exit 3"),
            "sh failed: no way (exit status: 3)"
        );
        let hasty = Tools {
            timeout: Duration::from_millis(50),
            ..Tools::default()
        };
        assert!(failure(&hasty, "exec sleep 60").contains("did not finish"));
        assert!(failure(&hasty, "exec sleep 60 >&-").contains("did not finish"));
    }

    #[test]
    fn refuses_endless_output() {
        let mut child = Command::new("yes")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let error = collect(&mut child, Duration::from_secs(60), 1000).unwrap_err();
        child.wait().unwrap();
        assert!(error.to_string().contains("limit of 1000 bytes"));
    }
}
