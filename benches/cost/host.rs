//! A stand-in for the schedd, which calls the plugin through its C boundary.

use std::{
    ffi::{CStr, CString, c_char},
    io::{self, BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    sync::OnceLock,
};

use plugin::header;

use crate::support::{rig, wait_for};

static KNOBS: OnceLock<Vec<String>> = OnceLock::new();

unsafe extern "C" fn param(name: *const c_char) -> *mut c_char {
    // SAFETY: the plugin passes a C string, and frees the copy.
    unsafe {
        let name = CStr::from_ptr(name).to_str().unwrap();
        let value = KNOBS
            .get()
            .unwrap()
            .iter()
            .rev()
            .find_map(|knob| knob.strip_prefix(name)?.strip_prefix('='));
        value.map_or(std::ptr::null_mut(), |value| {
            libc::strdup(text(value).as_ptr())
        })
    }
}

pub fn text(text: impl ToString) -> CString {
    CString::new(text.to_string()).unwrap()
}

pub enum Call<'a> {
    Start(&'a [String]),
    Live,
    Begin,
    End,
    New(&'a CStr),
    Destroy(&'a CStr),
    Set(&'a CStr, &'a CStr, &'a CStr),
    Delete(&'a CStr, &'a CStr),
}
use Call::*;

pub fn call(call: Call) {
    // SAFETY: every pointer is to a live C string or host.
    unsafe {
        match call {
            Start(knobs) => {
                KNOBS.get_or_init(|| knobs.to_vec());
                header::ccsync_early_initialize(&header::ccsync_host {
                    param: Some(param),
                    log: None,
                });
            }
            Live => header::ccsync_initialize(),
            Begin => header::ccsync_begin_transaction(),
            End => header::ccsync_end_transaction(),
            New(key) => header::ccsync_new_ad(key.as_ptr()),
            Destroy(key) => header::ccsync_destroy_ad(key.as_ptr()),
            Set(key, name, value) => {
                header::ccsync_set_attribute(key.as_ptr(), name.as_ptr(), value.as_ptr())
            }
            Delete(key, name) => header::ccsync_delete_attribute(key.as_ptr(), name.as_ptr()),
        }
    }
}

pub fn new_cluster(cluster: usize) {
    let key = text(format!("0{cluster}.-1"));
    call(New(&key));
    let kept = [
        (c"Owner", c"\"alice\""),
        (c"Cmd", c"\"/home/alice/fit\""),
        (c"QDate", c"1800000000"),
        (c"JobUniverse", c"5"),
        (c"RequestCpus", c"4"),
    ];
    kept.into_iter()
        .chain([(c"Requirements", c"TARGET.Arch == \"X86_64\""); 50])
        .for_each(|(name, value)| call(Set(&key, name, value)));
}

pub fn new_job(key: &CStr) {
    call(New(key));
    let attributes = [
        (c"GlobalJobId", c"\"submit#1.0#1\""),
        (c"ProcId", c"0"),
        (c"Args", c"\"a b\""),
        (c"JobStatus", c"1"),
    ];
    attributes
        .into_iter()
        .for_each(|(name, value)| call(Set(key, name, value)));
}

pub fn start_job(key: &CStr, time: &CStr) {
    let steps = [
        (c"JobStatus", c"2"),
        (c"RemoteHost", c"\"slot1_1@node01.pool.test\""),
        (c"NumJobMatches", c"1"),
        (c"JobCurrentStartDate", time),
    ];
    call(Begin);
    steps
        .into_iter()
        .chain([(c"CpusProvisioned", c"4")])
        .for_each(|(name, value)| call(Set(key, name, value)));
    call(End);
}

pub fn end_job(key: &CStr, time: &CStr) {
    call(Begin);
    [
        (c"ExitCode", c"0"),
        (c"JobStatus", c"4"),
        (c"EnteredCurrentStatus", time),
    ]
    .into_iter()
    .for_each(|(name, value)| call(Set(key, name, value)));
    [Delete(key, c"RemoteHost"), Destroy(key), End]
        .into_iter()
        .for_each(call);
}

/// Obeys lines such as `start 0 100`, for procs 0 to 99 of cluster 1, and answers each.
pub fn main(knobs: &[String]) {
    call(Start(knobs));
    call(Live);
    new_cluster(1);
    // Later than the ledger's creation, as on a site that has been running for a while.
    let time = text(crate::support::now() + 1000);
    for line in io::stdin().lines().map(Result::unwrap) {
        let [verb, from, until] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let (verb, time) = match verb.strip_suffix("-now") {
            Some(verb) => (verb, text(crate::support::now())),
            None => (verb, time.clone()),
        };
        for key in (from.parse::<u32>().unwrap()..until.parse().unwrap())
            .map(|proc| text(format!("1.{proc}")))
        {
            if verb != "end" {
                new_job(&key);
                start_job(&key, &time);
            }
            if verb != "start" {
                end_job(&key, &time);
            }
        }
        println!();
    }
}

/// The stand-in as a child process, with the real courier behind it.
pub struct Host(Child);

impl Host {
    pub fn start(state_dir: &str, url: &str) -> Self {
        Self::with_knobs(state_dir, url, "")
    }

    pub fn with_knobs(state_dir: &str, url: &str, further: &str) -> Self {
        let knobs = format!(
            "CCSYNC_STATE_DIR={state_dir} CCSYNC_URL={url} CCSYNC_APIKEY={} CCSYNC_CLUSTER_NAME=lab CCSYNC_LOG=/lab/log/CcsyncLog
             FULL_HOSTNAME=bench CCSYNC_PROGRAM=/opt/ccsync/ccsync CCSYNC_RECONCILE_INTERVAL=0 CCSYNC_NODE_STATE_INTERVAL=0 {further}",
            crate::support::token::good()
        );
        let mut command = Command::new(std::env::current_exe().unwrap());
        Self(
            command
                .arg("--host")
                .args(knobs.split_whitespace())
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    /// `verb` is `start`, `end` or `both`. With `-now` after it, the time is the true one.
    pub fn jobs(&mut self, verb: &str, procs: std::ops::Range<usize>) {
        writeln!(
            self.0.stdin.as_mut().unwrap(),
            "{verb} {} {}",
            procs.start,
            procs.end
        )
        .unwrap();
        BufReader::new(self.0.stdout.as_mut().unwrap())
            .read_line(&mut String::new())
            .unwrap();
    }

    pub fn courier(&self) -> u32 {
        rig::processes("^/opt/ccsync/ccsync courier --worker")[0]
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.0.wait().unwrap();
        wait_for("the courier to end", || {
            rig::processes("^/opt/ccsync/ccsync courier").is_empty()
        });
    }
}
