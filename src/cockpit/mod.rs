//! ClusterCockpit's REST API, versions 1.3 to 1.5, and its NATS messages. It knows nothing of schedulers.

pub mod amender;
pub mod announcer;
mod answer;
mod api;
pub mod audit;
mod connection;
mod content;
mod event;
mod failure;
mod http;
mod info;
pub mod link;
mod lookup;
mod nats;
mod nats_mode;
mod placer;
mod request;
pub mod sender;
mod server_job;
pub mod tls;
mod transport;

pub use self::{
    answer::Answer,
    api::{Api, Dialect, Way},
    connection::Connection,
    content::{Content, Difference},
    failure::{Failure, OutageCause, Setback},
    lookup::Lookup,
    nats::Nats,
    request::{Start, Stop},
    server_job::{Claim, ServerJob},
    transport::{Broker, Method, Reply, Request, Transport},
};
