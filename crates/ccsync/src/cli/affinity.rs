//! The `ccsync-affinity` program. HTCondor runs it as root, and reads its output as configuration.

use std::{
    env,
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use base::{exit::Exit, sys::logging};
use htcondor::execute::affinity::{self, Places};
use log::LevelFilter;

pub fn main() -> ExitCode {
    let arguments = Vec::from_iter(env::args_os().skip(1));
    let knobs = match &arguments[..] {
        [daemon, lock] if daemon == "startd" => affinity::for_startd(Path::new(lock)),
        [daemon, lock, bin, address_file] if daemon == "starter" => {
            affinity::for_starter(&Places {
                lock: lock.into(),
                bin: bin.into(),
                address_file: address_file.into(),
            })
        }
        _ => {
            logging::to_standard_error(LevelFilter::Error);
            log::error!("HTCondor runs this program, as ccsync execute-config has set it up");
            return ExitCode::from(Exit::Usage as u8);
        }
    };
    match io::stdout().write_all(knobs.as_bytes()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::from(Exit::Io as u8),
    }
}
