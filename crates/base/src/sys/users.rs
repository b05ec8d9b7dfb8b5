//! Which user this process is, and how it becomes another.

use std::{ffi::CString, fs, io, os::unix::fs::MetadataExt, path::Path};

use nix::unistd::{self, Gid, Uid, User};

pub const ROOT: u32 = 0;
const NOGROUP: Gid = Gid::from_raw(65_534);

pub fn effective_uid() -> u32 {
    unistd::geteuid().as_raw()
}

fn last_owner_but_root(path: &Path) -> Option<u32> {
    path.ancestors()
        .filter_map(|part| fs::symlink_metadata(part).ok())
        .map(|about| about.uid())
        .find(|&uid| uid != ROOT)
}

/// The user who can decide what `path` leads to: the last owner along it who is not root.
pub fn controlling_uid(path: &Path) -> u32 {
    let Ok(path) = std::path::absolute(path) else {
        return ROOT;
    };
    if let Some(uid) = last_owner_but_root(&path) {
        return uid;
    }
    // All links on the way are root's here, but one may lead into a user's directory.
    let behind_links = path.ancestors().find_map(|part| part.canonicalize().ok());
    behind_links
        .and_then(|path| last_owner_but_root(&path))
        .unwrap_or(ROOT)
}

/// Asks the name service, which can wait on a network.
fn account(uid: u32) -> Option<User> {
    User::from_uid(Uid::from_raw(uid)).ok().flatten()
}

pub fn name_of(uid: u32) -> String {
    match account(uid) {
        Some(account) => account.name,
        None => uid.to_string(),
    }
}

/// Asks the name service.
pub fn uid_of(name: &str) -> io::Result<u32> {
    let account = User::from_name(name)?.map(|account| account.uid.as_raw());
    account
        .or(name.parse().ok())
        .ok_or(io::Error::other("there is no such user"))
}

pub fn own_name() -> String {
    name_of(effective_uid())
}

/// Becomes `uid` for good, if this process is root or could become root again.
pub fn give_up_root(uid: u32) -> io::Result<()> {
    if uid == ROOT || unistd::seteuid(Uid::from_raw(ROOT)).is_err() {
        return Ok(());
    }
    let group = match account(uid) {
        Some(account) => {
            unistd::initgroups(&CString::new(account.name)?, account.gid)?;
            account.gid
        }
        None => {
            unistd::setgroups(&[])?;
            let present = unistd::getegid();
            if present.as_raw() == ROOT {
                NOGROUP
            } else {
                present
            }
        }
    };
    let uid = Uid::from_raw(uid);
    unistd::setresgid(group, group, group)?;
    unistd::setresuid(uid, uid, uid)?;
    Ok(())
}

/// Runs `work` with the file permissions of `uid`. Fails if the process is a third user just now.
pub fn with_files_of<T>(uid: u32, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    struct BackTo(Uid);
    impl Drop for BackTo {
        fn drop(&mut self) {
            unistd::setfsuid(self.0);
        }
    }

    match effective_uid() {
        current if current == uid => work(),
        ROOT => {
            let _back = BackTo(unistd::setfsuid(Uid::from_raw(uid)));
            work()
        }
        _ => Err(io::ErrorKind::PermissionDenied.into()),
    }
}
