//! ClusterCockpit's REST API, versions 1.3 to 1.5. It knows nothing of schedulers.

pub mod amender;
mod answer;
mod api;
pub mod audit;
mod content;
mod failure;
mod http;
mod info;
pub mod link;
mod lookup;
mod request;
pub mod sender;
mod server_job;
mod transport;

pub use self::{
    answer::Answer,
    api::{Api, Dialect},
    content::{Content, Difference},
    failure::{Failure, OutageCause, Setback},
    http::{Http, read_certificates},
    lookup::Lookup,
    request::{Start, Stop},
    server_job::{Claim, ServerJob},
    transport::{Method, Reply, Request, Transport},
};
