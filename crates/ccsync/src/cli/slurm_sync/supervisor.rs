//! Serves several clusters, each in a process of its own, so that none can delay another.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, io,
    os::unix::process::CommandExt,
    process::{self, Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use base::{
    config::Settings,
    exit::{Exit, OrExit, Result},
    sys::{state_dir, time, users},
};
use nix::{
    sys::signal::{self, Signal},
    unistd::Pid,
};
use sd_notify::NotifyState;
use service::{metrics, status::Status};
use signal_hook::consts::{SIGINT, SIGTERM};
use slurm::{Cluster, roster::Roster};

const TICK: Duration = Duration::from_millis(100);
/// How soon a cluster that is new to slurmdbd is served.
const ROSTER_INTERVAL: Duration = Duration::from_secs(60);
const PAUSE_AFTER_A_FAILURE: Duration = Duration::from_secs(5);

/// This very program, also if an upgrade has replaced its file.
fn spawn(cluster: &str) -> io::Result<Child> {
    let mut arguments = env::args_os();
    Command::new("/proc/self/exe")
        .arg0(arguments.next().unwrap_or_default())
        .args(arguments)
        .arg(format!("--serve={cluster}"))
        .env_remove("NOTIFY_SOCKET")
        .stdin(Stdio::piped())
        .spawn()
}

/// For a child. The ledger survives any end, and the next supervisor must find the lock free.
/// Its input is a pipe from the supervisor, because the kernel forgets a death signal when root is given up.
pub fn end_with_the_supervisor() {
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(Exit::Unavailable as i32);
    });
}

/// `Child::wait` would close the pipe first.
fn wait_for(mut child: Child) -> io::Result<process::ExitStatus> {
    let _pipe = child.stdin.take();
    child.wait()
}

pub fn each_once(clusters: &[String], side_by_side: usize) -> Result<()> {
    let mut failure = None;
    for some in clusters.chunks(side_by_side) {
        let children = Vec::from_iter(some.iter().map(|cluster| spawn(cluster)));
        for (cluster, child) in some.iter().zip(children) {
            let abort = match child.and_then(wait_for) {
                Ok(status) if status.success() => continue,
                Ok(status) => {
                    let code = status.code().and_then(Exit::from_code).unwrap_or(Exit::Io);
                    code.saying(format!("cluster {cluster} has failed"))
                }
                Err(cause) => Exit::Io.saying(format!("cannot serve cluster {cluster}: {cause}")),
            };
            failure.get_or_insert(abort);
        }
    }
    failure.map_or(Ok(()), Err)
}

enum Worker {
    Running(Child),
    DueAt(Instant),
}

impl Worker {
    fn keep_running(&mut self, cluster: &str) {
        let trouble = match self {
            Self::DueAt(time) if Instant::now() < *time => return,
            Self::DueAt(_) => match spawn(cluster) {
                Ok(child) => return *self = Self::Running(child),
                Err(cause) => format!("cannot be started ({cause})"),
            },
            Self::Running(child) => match child.try_wait() {
                Ok(Some(status)) => format!("has ended ({status})"),
                Ok(None) | Err(_) => return,
            },
        };
        log::warn!("the process for cluster {cluster} {trouble}, and is started again");
        *self = Self::DueAt(Instant::now() + PAUSE_AFTER_A_FAILURE);
    }
}

fn write_metrics(settings: &Settings) -> anyhow::Result<()> {
    let Some(file) = &settings.metrics_file else {
        return Ok(());
    };
    let roster = Roster(settings);
    let mut statuses = Vec::new();
    for cluster in roster.known() {
        if let Ok(settings) = roster.settings_of(&cluster) {
            // One that cannot be read is missing from the file, which hides no other.
            statuses.extend(Status::of_directory(
                &settings,
                &Cluster::new(&settings),
                time::now(),
            ));
        }
    }
    metrics::write(file, &statuses)
}

/// Threads of their own do what may wait for Slurm. The channel has the clusters to serve.
fn start_threads(settings: &Settings, user: u32) -> mpsc::Receiver<String> {
    let for_metrics = settings.clone();
    thread::spawn(move || {
        let mut problem = None;
        loop {
            let written = users::with_files_of(user, || {
                write_metrics(&for_metrics).map_err(|cause| io::Error::other(format!("{cause:#}")))
            });
            let news = written.err().map(|cause| cause.to_string());
            if let (Some(cause), true) = (&news, news != problem) {
                log::error!("metrics: {cause}");
            }
            problem = news;
            thread::sleep(service::METRICS_INTERVAL);
        }
    });

    let (found, clusters) = mpsc::channel();
    let settings = settings.clone();
    thread::spawn(move || {
        let tell = |clusters: BTreeSet<String>| {
            clusters
                .into_iter()
                .for_each(|cluster| _ = found.send(cluster))
        };
        tell(Roster(&settings).known());
        loop {
            let present = Roster(&settings).present();
            if present.is_empty() {
                log::error!("neither slurmdbd nor this machine's controller names a cluster");
            }
            let pause = if present.is_empty() {
                PAUSE_AFTER_A_FAILURE
            } else {
                ROSTER_INTERVAL
            };
            tell(present);
            thread::sleep(pause);
        }
    });
    clusters
}

pub fn supervise(settings: &Settings) -> Result<()> {
    // Root stays root here, because each child reads the configuration again.
    let user = state_dir::user_of(&settings.state_dir);
    let directory = settings.state_dir.join(state_dir::CLUSTERS);
    let lock = users::with_files_of(user, || Ok(state_dir::lock(&directory)))?.or_exit(Exit::Io)?;
    let _lock = lock.ok_or_else(|| service::Error::Busy(settings.state_dir.clone()))?;

    let stopping = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register(signal, Arc::clone(&stopping))?;
    }
    let clusters = start_threads(settings, user);
    sd_notify::notify(&[NotifyState::Ready])?;

    let mut workers: BTreeMap<String, Worker> = BTreeMap::new();
    while !stopping.load(Ordering::Relaxed) {
        for cluster in clusters.try_iter() {
            workers
                .entry(cluster)
                .or_insert(Worker::DueAt(Instant::now()));
        }
        for (cluster, worker) in &mut workers {
            worker.keep_running(cluster);
        }
        thread::sleep(TICK);
    }

    let mut children = Vec::new();
    for worker in workers.into_values() {
        if let Worker::Running(child) = worker {
            let _ = signal::kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM);
            children.push(child);
        }
    }
    for child in children {
        wait_for(child)?;
    }
    Ok(())
}
