//! The settings: one schema, and a reader for each of the three ways in which a site writes them.

mod adapter;
mod attributes;
mod broker;
pub mod clusters;
pub mod conversion;
pub mod file;
pub mod knobs;
mod notices;
pub mod public;
pub mod schema;
mod setting;
mod settings;
mod token;
mod toml_file;
mod url;
mod value;

pub use self::{
    broker::{NatsSettings, Secret},
    notices::{Exemptions, NoticeSettings},
    settings::{Details, HostNames, MachineAttributes, SHORTEST_WASTE, Server, Settings, TlsFiles},
    token::{Claims, Holder, Token},
    url::base_url,
    value::poll_interval,
};
