//! Runs a test, or a whole program, in a private Debian with real schedulers.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use super::sh;

/// Where the built files are inside.
pub const PREFIX: &str = "/opt/ccsync";

pub fn is_inside() -> bool {
    env::var_os("CCSYNC_INSIDE").is_some()
}

/// The directory of the built programs.
pub fn products() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_ccsync")).parent().unwrap()
}

/// Runs this program again inside, with `arguments`. Its logs stay in `target/tmp/NAME`.
pub fn enter(name: &str, arguments: &[String]) -> bool {
    let project = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let rootfs =
        env::var_os("ROOTFS").map_or_else(|| project.join("target/rootfs/trixie"), PathBuf::from);
    assert!(
        rootfs.join("etc").exists(),
        "{} is missing; `make rootfs` creates it",
        rootfs.display()
    );
    let work = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name.replace("::", "-"));
    let mut command = Command::new(project.join("tests/rigs/enter.sh"));
    let entered = command
        .arg(rootfs)
        .arg(&work)
        .arg(products())
        .arg(env::current_exe().unwrap())
        .args(arguments)
        .output()
        .unwrap();
    print!("{}", String::from_utf8_lossy(&entered.stdout));
    eprint!("{}", String::from_utf8_lossy(&entered.stderr));
    if !entered.status.success() {
        eprintln!("the daemons' logs are in {}", work.display());
    }
    entered.status.success() && work.join("finished").exists()
}

/// Runs `work` inside: as the calling test, or as the calling program's main.
pub fn inside(work: impl FnOnce()) {
    if is_inside() {
        work();
        return fs::write("/lab/finished", "").unwrap();
    }
    let passed = match thread::current().name().unwrap() {
        "main" => enter(
            env!("CARGO_CRATE_NAME"),
            &Vec::from_iter(env::args().skip(1)),
        ),
        test => enter(
            test,
            &[
                "--exact".into(),
                test.into(),
                "--nocapture".into(),
                "--include-ignored".into(),
            ],
        ),
    };
    assert!(passed, "it failed inside the rig");
}

/// The processes of this rig whose command line matches.
pub fn processes(pattern: &str) -> Vec<u32> {
    let (_, found, _) = super::outcome(Command::new("pgrep").args(["-f", pattern]));
    found.lines().map(|pid| pid.parse().unwrap()).collect()
}

pub fn kill(pid: u32) {
    super::try_sh(&format!("kill -KILL {pid}"));
}

/// A field of `/proc/PID/status`.
pub fn status(pid: u32, field: &str) -> String {
    sh(&format!("sed -n 's/^{field}:\\s*//p' /proc/{pid}/status"))
}

pub fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
