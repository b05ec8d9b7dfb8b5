//! What one process needs in order to start, watch and outlive another.

use std::{
    fs,
    fs::File,
    io,
    os::fd::{AsFd, RawFd},
    time::Duration,
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        memfd::{MFdFlags, memfd_create},
        signal,
        signal::SigSet,
        stat::{Mode, umask},
    },
    unistd,
    unistd::Pid,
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

/// By a signal or a debugger.
pub fn is_stopped(pid: u32) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ")
        .is_some_and(|(_, fields)| fields.starts_with(['T', 't']))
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
