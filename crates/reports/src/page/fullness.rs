//! How full the cluster was, as one bar for cores and one for GPUs.

use base::sys::text::percent;
use maud::{Markup, html};

use super::number;
use crate::usage::{Fullness, Parts};

struct Segment {
    class: &'static str,
    words: &'static str,
    hours: fn(&Parts) -> f64,
}

#[rustfmt::skip]
const SEGMENTS: [Segment; 5] = [
    Segment { class: "used", words: "Allocated and used", hours: |parts| parts.used },
    Segment { class: "idle", words: "Allocated but idle", hours: |parts| parts.idle },
    Segment { class: "unknown", words: "Allocated, no figure", hours: |parts| parts.unknown },
    Segment { class: "free", words: "Free", hours: |parts| parts.free },
    Segment { class: "down", words: "Down", hours: |parts| parts.down },
];

fn bar(parts: &Parts) -> Markup {
    let share = |hours: f64| percent(Some(hours / parts.total));
    html! {
        h3 { "Jobs held " (share(parts.allocated())) " of the " (parts.resource) "' " (number(parts.total)) " hours" }
        .bar { @for segment in &SEGMENTS { span class=(segment.class) style={ "flex-grow:" ((segment.hours)(parts) / parts.total) } {} } }
        p.legend { @for segment in &SEGMENTS { span { span class={ "key " (segment.class) } {} (segment.words) " " (share((segment.hours)(parts))) } } }
    }
}

pub fn section(fullness: &Fullness) -> Markup {
    html! {
        @if !fullness.0.is_empty() {
            h2 { "How full the cluster was" }
            p.note { (fullness.coverage()) }
            @for parts in &fullness.0 { (bar(parts)) }
        }
    }
}
