//! ClusterCockpit's REST API, versions 1.3 to 1.5. It knows nothing of schedulers.

mod answer;
mod api;
mod http;
mod request;
pub mod sender;

pub use crate::cockpit::{
    answer::{Answer, Failure},
    api::{Api, Dialect, Reply, ServerJob, Transport},
    http::{DEFAULT_TIMEOUT, Http, ServerSettings, base_url, read_certificates},
    request::{Placement, Resource, Start, Stop, is_reserved_key},
};
