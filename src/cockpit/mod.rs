//! ClusterCockpit's REST API, versions 1.3 to 1.5. It knows nothing of schedulers.

mod answer;
mod api;
mod failure;
mod http;
mod request;
pub mod sender;
mod server_job;
mod transport;

pub use self::{
    answer::Answer,
    api::{Api, Dialect},
    failure::{Failure, OutageCause, Setback},
    http::{Http, read_certificates},
    request::{Start, Stop},
    server_job::ServerJob,
    transport::{Reply, Transport},
};
