//! The ledger as an intake has it.

use base::{
    config::Settings,
    model::{Fact, Lack},
    sys::time,
};

use crate::{Entry, Held, Ledger, Result};

pub struct RunRecorder<'a> {
    pub ledger: &'a mut Ledger,
    pub settings: &'a Settings,
    pub clock: &'a dyn Fn() -> i64,
    /// Called when there may be something to send.
    pub on_news: &'a dyn Fn(),
}

impl<'a> RunRecorder<'a> {
    pub fn new(ledger: &'a mut Ledger, settings: &'a Settings) -> Self {
        Self {
            ledger,
            settings,
            clock: &time::now,
            on_news: &|| {},
        }
    }

    pub fn record(&mut self, facts: &[Fact]) -> Result<()> {
        if !facts.is_empty() && self.ledger.record(self.settings, facts, (self.clock)())? > 0 {
            (self.on_news)();
        }
        Ok(())
    }

    /// The oldest comes first.
    pub fn held(&self, lack: Lack) -> Result<Vec<Held>> {
        self.ledger.held(lack, (self.clock)())
    }

    /// Lets these runs go, each with the record that its entry has now.
    pub fn release(&mut self, lack: Lack, entries: &[Entry]) -> Result<()> {
        if !entries.is_empty() {
            self.ledger
                .lift_holds(self.settings, lack, entries, (self.clock)())?;
            (self.on_news)();
        }
        Ok(())
    }
}
