//! Passes the schedd's callbacks to the tracker, and the tracker's facts to the spool.

use base::{
    config::{
        knobs::{self, Knobs, OF_HTCONDOR},
        schema::{self, Form},
    },
    launch::Launch,
    sys::{state_dir, time},
};
use jobads::{
    ad::Attr,
    record::RecordRules,
    tracker::{Event, Key, Tracker},
};

use crate::{host, starter::Starter, unwritten::Unwritten};

pub struct Recorder {
    tracker: Tracker,
    unwritten: Unwritten,
    /// `None` while a wrong submit id keeps the courier from starting.
    starter: Option<Starter>,
}

fn ask_for_knobs() -> Knobs {
    let names = schema::names(Form::Knob).chain(OF_HTCONDOR);
    names
        .filter_map(|name| Some((name.to_owned(), host::param(name)?)))
        .collect()
}

impl Recorder {
    pub fn start() -> Self {
        let knobs = ask_for_knobs();
        let reading = knobs::read(&knobs);
        for problem in &reading.problems {
            host::log(&problem.to_string());
        }
        let settings = &reading.settings;
        let uid = state_dir::user_of(&settings.state_dir);
        let unwritten = Unwritten::new(&settings.state_dir, &knobs::schedd_name(&knobs), uid);
        let launch = Launch {
            version: base::VERSION.into(),
            knobs,
            schedd: std::process::id(),
            uid,
        };
        let starter = match reading.submit_id_problem() {
            None => Some(Starter::new(settings.htcondor.program.clone(), launch)),
            Some(_) => None,
        };
        host::log(&format!(
            "version {} keeps its state in {}",
            env!("CARGO_PKG_VERSION"),
            settings.state_dir.display()
        ));
        Self {
            tracker: Tracker::new(RecordRules::new(settings)),
            unwritten,
            starter,
        }
    }

    pub fn attribute(&self, name: &[u8]) -> Option<Attr> {
        self.tracker.attribute(name)
    }

    /// `None` for an ad that is neither job nor cluster.
    pub fn handle_ad<'a>(
        &mut self,
        key: &[u8],
        event: impl FnOnce(Key) -> Event<'a>,
    ) -> Option<()> {
        self.handle(event(Key::parse(key)?));
        Some(())
    }

    pub fn handle(&mut self, event: Event) {
        for fact in self.tracker.handle(event, time::now()) {
            self.unwritten.add(&fact);
        }
        if !self.tracker.is_live() {
            return;
        }
        self.unwritten.write_all();
        if let (Event::ReplayDone | Event::End, Some(starter)) = (event, &mut self.starter) {
            starter.keep_running();
        }
    }

    pub fn shut_down(&mut self) {
        self.unwritten.write_at_shutdown();
    }
}
