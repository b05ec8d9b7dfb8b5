//! What a sender works with, and what it remembers from one pass to the next.

use std::time::Duration;

use base::{config::Settings, model::Binding};

use super::commits::Commits;
use crate::{Api, Index, Transport, hardware::Hardware, placer::Placer};

pub struct Sender<T> {
    pub api: Api<T>,
    pub placer: Placer,
    pub(super) settings: Settings,
    pub(super) is_a_dry_run: bool,
    pub(super) server_hears_events: bool,
    pub index: Index,
    /// When the listings were last dropped for their age.
    pub(super) index_since: i64,
    pub(super) commits: Commits,
}

impl<T: Transport> Sender<T> {
    pub fn new(api: Api<T>, hardware: Hardware, settings: &Settings) -> Self {
        Self {
            api,
            placer: Placer::new(hardware, settings),
            settings: settings.clone(),
            is_a_dry_run: false,
            server_hears_events: false,
            index: Index::new(Binding::default(), settings.origin),
            index_since: 0,
            commits: Commits::default(),
        }
    }

    /// Its server knows nothing, and lists nothing.
    pub fn for_a_dry_run(mut self) -> Self {
        self.placer.asks_the_server = false;
        self.settings.chosen_commit_wait = Some(Duration::ZERO);
        self.is_a_dry_run = true;
        self
    }
}
