//! What each command does. It prints nothing, and returns a typed report.

pub mod backfill;
pub mod backup;
pub mod check;
pub mod cockpit_config;
pub mod cockpit_init;
mod dispatch;
pub mod erase;
pub mod execute_config;
pub mod explain;
pub mod filter;
pub mod forget;
pub mod gpu_map;
pub mod gpus;
pub mod jobs;
pub mod link;
pub mod migrate;
pub mod nodes;
pub mod notify;
mod our_records;
mod plots;
mod progress;
pub mod rebind;
pub mod reconcile;
mod report;
pub mod resend;
pub mod retire;
pub mod retry;
pub mod running;
pub mod scrub;
pub mod site;
pub mod sites;
pub mod statements;
pub mod status;
pub mod usage;
pub mod whole_site;

pub use self::report::{Answer, Block, Report, Text};
