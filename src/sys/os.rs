//! The process calls that the standard library lacks.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString},
    fs::{
        File, {self},
    },
    io::{
        Read, {self},
    },
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd, FromRawFd},
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::Path,
    ptr,
    time::{Duration, SystemTime},
};

pub const ROOT: u32 = 0;

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

pub fn now() -> i64 {
    SystemTime::now()
        .duration_since(SystemTime::UNIX_EPOCH)
        .map_or(0, |age| age.as_secs() as i64)
}

pub fn effective_uid() -> u32 {
    // SAFETY: takes no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

/// The user who can decide what `path` leads to: the last owner along it who is not root.
pub fn controlling_uid(path: &Path) -> u32 {
    let owner = |path: &Path| {
        let owners = path
            .ancestors()
            .filter_map(|part| fs::symlink_metadata(part).ok());
        owners.map(|about| about.uid()).find(|&uid| uid != ROOT)
    };
    let Ok(path) = std::path::absolute(path) else {
        return ROOT;
    };
    // All links on the way are root's here, but one may lead into a user's directory.
    let behind_links = || owner(&path.ancestors().find_map(|part| part.canonicalize().ok())?);
    owner(&path).or_else(behind_links).unwrap_or(ROOT)
}

/// The name and primary group of a user.
fn account(uid: u32) -> Option<(CString, u32)> {
    let mut entry = MaybeUninit::<libc::passwd>::uninit();
    let mut strings = vec![0; 16_384];
    let mut found = ptr::null_mut();
    // SAFETY: all buffers outlive the call and have the stated size. If `found` is set, it points
    // to `entry`, which is then filled with pointers to NUL-terminated text in `strings`.
    unsafe {
        libc::getpwuid_r(
            uid,
            entry.as_mut_ptr(),
            strings.as_mut_ptr(),
            strings.len(),
            &mut found,
        );
        found
            .as_ref()
            .map(|entry| (CStr::from_ptr(entry.pw_name).to_owned(), entry.pw_gid))
    }
}

pub fn user_name(uid: u32) -> String {
    account(uid).map_or_else(
        || uid.to_string(),
        |(name, _)| name.to_string_lossy().into_owned(),
    )
}

/// Becomes `uid` for good, if this process is root or could become root again.
pub fn give_up_root(uid: u32) -> io::Result<()> {
    const NOGROUP: u32 = 65_534;
    let account = account(uid);
    // SAFETY: plain system calls. The only pointers are a live C string and an empty list.
    unsafe {
        let group = if libc::getegid() == ROOT {
            NOGROUP
        } else {
            libc::getegid()
        };
        if uid == ROOT || libc::seteuid(ROOT) != 0 {
            return Ok(());
        }
        let group = account.as_ref().map_or(group, |(_, group)| *group);
        checked(match &account {
            Some((name, _)) => libc::initgroups(name.as_ptr(), group),
            None => libc::setgroups(0, ptr::null()),
        })?;
        checked(libc::setresgid(group, group, group))?;
        checked(libc::setresuid(uid, uid, uid)).map(drop)
    }
}

/// Runs `work` with the file permissions of `uid`. Fails if the process is a third user just now.
pub fn with_files_of<T>(uid: u32, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    struct Restore;
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: takes a plain number.
            unsafe { libc::setfsuid(ROOT) };
        }
    }
    match effective_uid() {
        current if current == uid => work(),
        ROOT => {
            // SAFETY: takes a plain number.
            unsafe { libc::setfsuid(uid) };
            let _restore = Restore;
            work()
        }
        _ => Err(io::ErrorKind::PermissionDenied.into()),
    }
}

/// Sheds what a daemon passes on to its children. Call it first, before any file is opened.
pub fn shed_inheritance() {
    let names = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    let open: Vec<i32> = names
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    let mut none = MaybeUninit::<libc::sigset_t>::uninit();
    // SAFETY: nothing in this process owns a descriptor above 2 yet. `sigemptyset` fills the set
    // before it is read.
    unsafe {
        for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
            libc::close(descriptor);
        }
        libc::sigemptyset(none.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut());
    }
}

pub fn process_exists(pid: u32) -> bool {
    // SAFETY: signal 0 only asks.
    let asked = checked(unsafe { libc::kill(pid as libc::pid_t, 0) });
    !asked.is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
}

/// A file that has no name and lives in memory.
pub fn memory_file() -> io::Result<File> {
    // SAFETY: the name is a C string, and nothing else owns the new descriptor.
    unsafe {
        Ok(File::from_raw_fd(checked(libc::memfd_create(
            c"ccsync".as_ptr(),
            libc::MFD_CLOEXEC,
        ))?))
    }
}

/// Whether a read would return at once within `patience`, be it with the end of the file.
pub fn readable(file: impl AsFd, patience: Duration) -> bool {
    let mut wanted = libc::pollfd {
        fd: file.as_fd().as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: the pointer is to one live entry.
    unsafe { libc::poll(&mut wanted, 1, patience.as_millis() as libc::c_int) > 0 }
}

pub fn may_write(path: &Path) -> bool {
    // SAFETY: the path is a C string.
    c_path(path).is_ok_and(|path| unsafe { libc::access(path.as_ptr(), libc::W_OK) } == 0)
}

/// The bytes that a user may still write to the file system of `path`; 0 if it is read-only.
pub fn free_bytes(path: &Path) -> io::Result<u64> {
    let path = c_path(path)?;
    let mut disk = MaybeUninit::<libc::statvfs>::uninit();
    // SAFETY: the path is a C string, and a call that succeeds has filled `disk`.
    let disk = unsafe {
        checked(libc::statvfs(path.as_ptr(), disk.as_mut_ptr()))?;
        disk.assume_init()
    };
    Ok(if disk.f_flag & libc::ST_RDONLY == 0 {
        disk.f_bavail * disk.f_frsize
    } else {
        0
    })
}

/// Tells when a file in a directory has been written and closed.
pub struct DirectoryWatch(File);

impl DirectoryWatch {
    pub fn new(directory: &Path) -> io::Result<Self> {
        let directory = c_path(directory)?;
        // SAFETY: nothing else owns the new descriptor, and the path is a C string.
        unsafe {
            let events = File::from_raw_fd(checked(libc::inotify_init1(
                libc::IN_CLOEXEC | libc::IN_NONBLOCK,
            ))?);
            checked(libc::inotify_add_watch(
                events.as_raw_fd(),
                directory.as_ptr(),
                libc::IN_CLOSE_WRITE,
            ))?;
            Ok(Self(events))
        }
    }

    pub fn wait(&mut self, patience: Duration) {
        if readable(&self.0, patience) {
            while self.0.read(&mut [0; 4096]).is_ok_and(|length| length > 0) {}
        }
    }
}
