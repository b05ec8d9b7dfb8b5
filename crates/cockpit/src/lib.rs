//! Speaks to ClusterCockpit 1.3 to 1.5, by REST and by NATS, and knows nothing of schedulers.
//!
//! `Api` has the routes, `hardware` gives CPUs and GPUs the names that the metrics have, and the
//! `sender` makes the server agree with the ledger.
#![forbid(unsafe_code)]

pub mod announcer;
mod answer;
mod api;
pub mod archive;
pub mod hardware;
#[cfg(any(feature = "testing", test))]
pub mod testing;

pub mod comparison;
mod connection;
mod content;
pub mod delivery;
mod dialect;
mod event;
mod failure;

mod index;
pub mod keys;
pub mod link;
mod loads;
mod nats;
pub mod placeholder;
mod placer;
mod read_back;
mod record;
pub mod rewriter;
pub mod sender;
mod series;
mod server_job;
pub mod tls;
mod transport;
mod walk;
pub mod watch;
mod writer;

pub use self::{
    answer::Answer,
    api::{Api, Span},
    comparison::Difference,
    connection::Connection,
    content::Content,
    delivery::{Delivery, Outline, Progress, Tracked},
    dialect::{Dialect, Way},
    failure::{Failure, OutageCause, Setback},
    index::{Index, Sighting},
    nats::Nats,
    record::{Start, Stop},
    server_job::{Change, Claim, MetaData, ServerJob},
    transport::{Broker, Reply, Request, Transport},
    walk::Walk,
};
