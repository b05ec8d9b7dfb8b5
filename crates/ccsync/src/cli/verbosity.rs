//! The flag `-v` of both programs.

use log::LevelFilter;

#[derive(Clone, Copy, clap::Args)]
pub struct Verbosity {
    /// Also log each poll, each change of a job and each request
    #[arg(short, long, global = true)]
    verbose: bool,
}

impl Verbosity {
    pub fn or(self, usual: LevelFilter) -> LevelFilter {
        if self.verbose {
            LevelFilter::Debug
        } else {
            usual
        }
    }
}
