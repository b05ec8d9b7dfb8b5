//! The present load of a running job, and why the watch does or does not flag it.

use base::sys::{
    text::{percent, some_of},
    time,
};
use cockpit::{
    ServerJob,
    watch::{self, Card, Verdict, Watcher},
};

use super::story::RunStory;
use crate::commands::{running, site::Site};

fn load_of(card: &Card) -> String {
    let memory = if card.has_full_memory {
        " with full memory"
    } else {
        ""
    };
    format!(
        "{} on {}/{}{memory}",
        percent(card.load),
        card.host,
        card.id
    )
}

pub fn tell(story: &mut RunStory, job: &ServerJob, watcher: Option<&mut Watcher>, site: &Site) {
    let Some(watcher) = watcher else {
        return story
            .figures
            .push(format!("load: unknown; {}", watch::how_to_switch_on()));
    };
    let now = time::now();
    let window = site.settings.notices.idle_window;
    // A younger job's load is that since its start.
    let seconds = window.min(now - job.start_time).max(1);
    let watched = match watcher.look_at(job, seconds, &running::unjudged_if_known(site), now) {
        Ok(Some(watched)) => watched,
        Ok(None) => return,
        Err(failure) => return story.note(format!("its present load is not known: {failure}")),
    };
    let length = time::length(seconds);
    if !watched.cards.is_empty() {
        let cards = Vec::from_iter(watched.cards.iter().map(load_of));
        story
            .figures
            .push(format!("GPUs in the last {length}: {}", some_of(&cards, 8)));
    }
    if watched.cpu_load.is_some() {
        story.figures.push(format!(
            "cores in the last {length}: {}",
            percent(watched.cpu_load)
        ));
    }
    let flagged = if watched.verdict == Verdict::Idle {
        "flags"
    } else {
        "does not flag"
    };
    let (reason, window) = (watched.verdict.in_words(), time::length(window));
    story.note(format!(
        "ccsync waste --running {flagged} it as idle, because {reason}; idle_window is {window}"
    ));
}
