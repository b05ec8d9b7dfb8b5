//! What one process needs in order to start, watch and outlive another.

use std::{
    fs::{self, File},
    io,
    os::fd::{AsFd, RawFd},
    time::Duration,
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        memfd::{MFdFlags, memfd_create},
        signal::{self, SigSet},
        stat::{Mode, umask},
    },
    unistd::{self, Pid},
};

/// Sheds what a daemon passes on to its children. Call it first, before any file is opened.
pub fn shed_inheritance() {
    let entries = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    let open: Vec<RawFd> = entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // One of them was the listing's own, and is closed already.
        let _ = unistd::close(descriptor);
    }
    let _ = SigSet::empty().thread_set_mask();
    umask(Mode::S_IWGRP | Mode::S_IRWXO);
}

pub fn exists(pid: u32) -> bool {
    signal::kill(Pid::from_raw(pid as i32), None) != Err(Errno::ESRCH)
}

/// A field of `/proc/PID/stat`, by its number in proc(5). It must be one after the name.
fn stat_field(pid: u32, number: usize) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (_, fields) = stat.rsplit_once(") ")?;
    fields.split(' ').nth(number - 3).map(str::to_owned)
}

/// By a signal or a debugger.
pub fn is_stopped(pid: u32) -> bool {
    stat_field(pid, 3).is_some_and(|state| state.eq_ignore_ascii_case("t"))
}

pub fn parent_of(pid: u32) -> Option<u32> {
    stat_field(pid, 4)?.parse().ok()
}

/// Tells apart two processes that got the same id.
pub fn start_in_ticks(pid: u32) -> Option<u64> {
    stat_field(pid, 22)?.parse().ok()
}

pub fn command_line(pid: u32) -> Vec<String> {
    let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let words = String::from_utf8_lossy(&line);
    words.split('\0').map(str::to_owned).collect()
}

pub fn is_named(pid: u32, name: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|comm| comm.trim_end() == name)
}

/// The oldest process of that name, since a job can start another.
pub fn find(name: &str) -> Option<u32> {
    let entries = fs::read_dir("/proc").ok()?.flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|&pid| is_named(pid, name))
        .min_by_key(|&pid| start_in_ticks(pid).unwrap_or(u64::MAX))
}

pub fn hang_up(pid: u32) {
    let _ = signal::kill(Pid::from_raw(pid as i32), signal::SIGHUP);
}

/// A file that has no name and lives in memory.
pub fn memory_file() -> io::Result<File> {
    Ok(memfd_create(c"ccsync", MFdFlags::MFD_CLOEXEC)?.into())
}

/// Whether a read would return at once within `patience`, be it with the end of the file.
pub fn is_readable(file: impl AsFd, patience: Duration) -> bool {
    let timeout = PollTimeout::try_from(patience).unwrap_or(PollTimeout::MAX);
    let mut wanted = [PollFd::new(file.as_fd(), PollFlags::POLLIN)];
    poll(&mut wanted, timeout).is_ok_and(|ready| ready > 0)
}
