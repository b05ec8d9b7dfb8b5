//! The functions of `include/ccsync.h`. Nothing unwinds out of them.
#![allow(unsafe_code)]

use std::{
    ffi::c_char,
    panic::{self, AssertUnwindSafe},
    sync::{
        Mutex, TryLockError,
        atomic::{AtomicBool, Ordering},
    },
};

use jobads::tracker::Event;
use once_cell::sync::OnceCell;

use crate::{
    host::{self, bytes, header},
    recorder::Recorder,
};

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

static RECORDER: OnceCell<Mutex<Recorder>> = OnceCell::new();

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
            host::log(&format!(
                "internal error, please report it: {}",
                cause.unwrap_or("unknown")
            ))
        });
    }
}

fn with_recorder<T>(work: impl FnOnce(&mut Recorder) -> T) {
    without_unwinding(|| {
        // The schedd has one thread, so the lock is free. After a panic the other jobs go on.
        match RECORDER.get().map(Mutex::try_lock) {
            Some(Ok(mut recorder)) => drop(work(&mut recorder)),
            Some(Err(TryLockError::Poisoned(recorder))) => drop(work(&mut recorder.into_inner())),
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
        host::connect(*host);
        RECORDER.get_or_init(|| Mutex::new(Recorder::start()));
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ccsync_initialize() {
    with_recorder(|recorder| recorder.handle(Event::ReplayDone));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ccsync_shutdown() {
    with_recorder(Recorder::shut_down);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ccsync_new_ad(key: *const c_char) {
    // SAFETY: the header asks for null or a C string that outlives the call.
    with_recorder(|recorder| recorder.handle_ad(unsafe { bytes(key) }?, Event::New));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ccsync_destroy_ad(key: *const c_char) {
    // SAFETY: the header asks for null or a C string that outlives the call.
    with_recorder(|recorder| recorder.handle_ad(unsafe { bytes(key) }?, Event::Destroy));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ccsync_set_attribute(
    key: *const c_char,
    name: *const c_char,
    value: *const c_char,
) {
    // SAFETY: the header asks for null or C strings that outlive the call.
    with_recorder(|recorder| unsafe {
        let attr = recorder.attribute(bytes(name)?)?;
        let value = bytes(value)?;
        recorder.handle_ad(bytes(key)?, |key| Event::Set(key, attr, value))
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ccsync_delete_attribute(key: *const c_char, name: *const c_char) {
    // SAFETY: the header asks for null or C strings that outlive the call.
    with_recorder(|recorder| unsafe {
        let attr = recorder.attribute(bytes(name)?)?;
        recorder.handle_ad(bytes(key)?, |key| Event::Delete(key, attr))
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ccsync_begin_transaction() {
    with_recorder(|recorder| recorder.handle(Event::Begin));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ccsync_end_transaction() {
    with_recorder(|recorder| recorder.handle(Event::End));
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
