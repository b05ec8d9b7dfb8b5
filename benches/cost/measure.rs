//! Clocks and gauges.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    process::{Command, Stdio},
    sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed},
    time::Instant,
};

use crate::support::rig;

pub static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
pub static BYTES_IN_USE: AtomicIsize = AtomicIsize::new(0);

pub struct Counting;

// SAFETY: every call is passed on to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        BYTES_IN_USE.fetch_add(layout.size() as isize, Relaxed);
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        BYTES_IN_USE.fetch_sub(layout.size() as isize, Relaxed);
        // SAFETY: the block came from `System` with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

/// The least of each figure for each side. The sides take turns, so that a slow minute hits both.
pub fn best_of<T: Copy>(
    rounds: usize,
    sides: [T; 2],
    mut figures: impl FnMut(T) -> Vec<f64>,
) -> [Vec<f64>; 2] {
    let all = Vec::from_iter((0..rounds).map(|_| sides.map(&mut figures)));
    let least =
        |side: usize, index: usize| quantile(all.iter().map(|round| round[side][index]), 0.0);
    [0, 1].map(|side| Vec::from_iter((0..all[0][side].len()).map(|index| least(side, index))))
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// Of all threads, to the nanosecond.
pub fn cpu_seconds(pid: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))
        .unwrap()
        .flatten();
    let time = |thread: std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<f64>()
            .ok()
    };
    threads.filter_map(time).sum::<f64>() / 1e9
}

pub fn cpu_seconds_with_children(pid: u32) -> f64 {
    let stat = rig::read(&format!("/proc/{pid}/stat"));
    stat.rsplit_once(") ")
        .unwrap()
        .1
        .split(' ')
        .skip(11)
        .take(4)
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum::<f64>()
        / 100.0
}

/// `VmRSS` or `VmHWM`
pub fn megabytes(pid: u32, field: &str) -> f64 {
    rig::status(pid, field)
        .trim_end_matches(" kB")
        .parse::<f64>()
        .unwrap()
        / 1024.0
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    pub cpu: f64,
    pub megabytes: f64,
}

/// The median of several runs of a command, whose words are separated by spaces.
pub fn cost(runs: usize, command: &str) -> Cost {
    let words = Vec::from_iter(command.split(' '));
    let once = |_| {
        let began = Instant::now();
        let pid = Command::new(words[0])
            .args(&words[1..])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map(|child| child.id())
            .unwrap();
        let mut status = 0;
        // SAFETY: all zeros are a valid `rusage`, and both pointers are to live values.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::wait4(pid as i32, &mut status, 0, &mut usage);
            usage
        };
        // Exit code 1 is a finding of a command that has done its work.
        assert!(status == 0 || status == 1 << 8, "{command}: {status}");
        let cpu = [usage.ru_utime, usage.ru_stime]
            .map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6)
            .iter()
            .sum();
        Cost {
            seconds: began.elapsed().as_secs_f64(),
            cpu,
            megabytes: usage.ru_maxrss as f64 / 1024.0,
        }
    };
    let all = Vec::from_iter((0..runs).map(once));
    let of = |part: fn(&Cost) -> f64| median(all.iter().map(part));
    Cost {
        seconds: of(|cost| cost.seconds),
        cpu: of(|cost| cost.cpu),
        megabytes: of(|cost| cost.megabytes),
    }
}

pub fn compare(what: &str, value: f64, baseline: f64, unit: &str, target: &str) {
    println!(
        "{what}: {value:.3} {unit} against {baseline:.3} {unit} = {:.3}x (target: {target})",
        value / baseline
    );
}
