//! The functions of `include/ccsync.h`. Nothing unwinds out of them.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString, OsStr, c_char},
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    panic::{
        AssertUnwindSafe, {self},
    },
    path::PathBuf,
    sync::{
        Mutex, TryLockError,
        atomic::{AtomicBool, Ordering},
    },
};

use once_cell::sync::OnceCell;

use crate::{htcondor::tracker::Event, plugin::recorder::Plugin, sys::text::printable};

#[allow(non_camel_case_types)]
mod header {
    include!(concat!(env!("OUT_DIR"), "/ccsync.rs"));
}

/// Fails to compile if a function differs from its declaration in the header.
macro_rules! as_declared {
    ($($function:ident),*) => {
        const _: () = { $(let _ = [header::$function, $function];)* };
    };
}
as_declared!(
    ccsync_early_initialize,
    ccsync_initialize,
    ccsync_shutdown,
    ccsync_new_ad,
    ccsync_destroy_ad,
    ccsync_set_attribute,
    ccsync_delete_attribute,
    ccsync_begin_transaction,
    ccsync_end_transaction
);

static HOST: OnceCell<header::ccsync_host> = OnceCell::new();
static PLUGIN: OnceCell<Mutex<Plugin>> = OnceCell::new();

/// Writes one line to the schedd's log.
pub fn log(message: &str) {
    let line = CString::new(format!("ccsync: {}", printable(message)));
    if let (Some(log), Ok(line)) = (HOST.get().and_then(|host| host.log), line) {
        // SAFETY: the host's function takes a C string and does not keep it.
        unsafe { log(line.as_ptr()) }
    }
}

pub fn param(name: &str) -> Option<String> {
    let (param, name) = (HOST.get()?.param?, CString::new(name).ok()?);
    // SAFETY: the host's function returns null or a C string from malloc that is now ours. It is
    // copied before it is freed.
    unsafe {
        let value = param(name.as_ptr());
        let copy = bytes(value).map(|value| String::from_utf8_lossy(value).into_owned());
        libc::free(value.cast());
        copy
    }
}

/// The file that this code was loaded from.
pub fn library_path() -> Option<PathBuf> {
    let mut about = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: a call that succeeds has filled `about`, whose name lives as long as the library.
    unsafe {
        let found = libc::dladdr((&raw const HOST).cast(), about.as_mut_ptr()) != 0;
        found
            .then(|| bytes(about.assume_init().dli_fname))?
            .map(|name| OsStr::from_bytes(name).into())
    }
}

/// # Safety
/// `text` is null, or a C string that outlives the result.
unsafe fn bytes<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

fn without_unwinding(work: impl FnOnce()) {
    static REPORTED: AtomicBool = AtomicBool::new(false);
    if let Err(panic) = panic::catch_unwind(AssertUnwindSafe(work))
        && !REPORTED.swap(true, Ordering::Relaxed)
    {
        let cause = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        let _ = panic::catch_unwind(|| {
            log(&format!(
                "internal error, please report it: {}",
                cause.unwrap_or("unknown")
            ))
        });
    }
}

fn with_plugin<T>(work: impl FnOnce(&mut Plugin) -> T) {
    without_unwinding(|| {
        // The schedd has one thread, so the lock is free. After a panic the other jobs go on.
        match PLUGIN.get().map(Mutex::try_lock) {
            Some(Ok(mut plugin)) => drop(work(&mut plugin)),
            Some(Err(TryLockError::Poisoned(plugin))) => drop(work(&mut plugin.into_inner())),
            Some(Err(TryLockError::WouldBlock)) | None => {}
        };
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ccsync_early_initialize(host: *const header::ccsync_host) {
    // SAFETY: the header asks for null or a valid pointer.
    let Some(host) = (unsafe { host.as_ref() }) else {
        return;
    };
    without_unwinding(|| {
        HOST.get_or_init(|| *host);
        PLUGIN.get_or_init(|| Mutex::new(Plugin::start()));
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ccsync_initialize() {
    with_plugin(|plugin| plugin.handle(Event::Live));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ccsync_shutdown() {
    with_plugin(Plugin::shut_down);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ccsync_new_ad(key: *const c_char) {
    // SAFETY: the header asks for null or a C string that outlives the call.
    with_plugin(|plugin| plugin.handle_ad(unsafe { bytes(key) }?, Event::New));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ccsync_destroy_ad(key: *const c_char) {
    // SAFETY: the header asks for null or a C string that outlives the call.
    with_plugin(|plugin| plugin.handle_ad(unsafe { bytes(key) }?, Event::Destroy));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ccsync_set_attribute(
    key: *const c_char,
    name: *const c_char,
    value: *const c_char,
) {
    // SAFETY: the header asks for null or C strings that outlive the call.
    with_plugin(|plugin| unsafe {
        let attr = plugin.attribute(bytes(name)?)?;
        let value = bytes(value)?;
        plugin.handle_ad(bytes(key)?, |key| Event::Set(key, attr, value))
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ccsync_delete_attribute(key: *const c_char, name: *const c_char) {
    // SAFETY: the header asks for null or C strings that outlive the call.
    with_plugin(|plugin| unsafe {
        let attr = plugin.attribute(bytes(name)?)?;
        plugin.handle_ad(bytes(key)?, |key| Event::Delete(key, attr))
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ccsync_begin_transaction() {
    with_plugin(|plugin| plugin.handle(Event::Begin));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ccsync_end_transaction() {
    with_plugin(|plugin| plugin.handle(Event::End));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_stops_at_the_boundary() {
        let mut steps = 0;
        without_unwinding(|| {
            steps += 1;
            panic!("on purpose");
        });
        assert_eq!(steps, 1);
    }
}
