//! What the plugin asks of the schedd that has loaded it.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString, OsStr, c_char},
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

use base::sys::text::printable;
use once_cell::sync::OnceCell;

#[allow(non_camel_case_types)]
pub mod header {
    include!(concat!(env!("OUT_DIR"), "/ccsync.rs"));
}

static HOST: OnceCell<header::ccsync_host> = OnceCell::new();

pub fn connect(host: header::ccsync_host) {
    HOST.get_or_init(|| host);
}

/// Writes one line to the schedd's log.
pub fn log(message: &str) {
    let line = CString::new(format!("ccsync: {}", printable(message)));
    if let (Some(log), Ok(line)) = (HOST.get().and_then(|host| host.log), line) {
        // SAFETY: the host's function takes a C string and does not keep it.
        unsafe { log(line.as_ptr()) }
    }
}

pub fn param(name: &str) -> Option<String> {
    let param = HOST.get()?.param?;
    let name = CString::new(name).ok()?;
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
    let name = unsafe {
        if libc::dladdr((&raw const HOST).cast(), about.as_mut_ptr()) == 0 {
            return None;
        }
        bytes(about.assume_init().dli_fname)?
    };
    Some(OsStr::from_bytes(name).into())
}

/// # Safety
/// `text` is null, or a C string that outlives the result.
pub unsafe fn bytes<'a>(text: *const c_char) -> Option<&'a [u8]> {
    if text.is_null() {
        return None;
    }
    // SAFETY: the caller's promise.
    Some(unsafe { CStr::from_ptr(text) }.to_bytes())
}
