//! The progress bar of commands that go through a period. Only a terminal shows it.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub fn bar_in_percent() -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {msg}")
        .expect("the template is a valid constant");
    ProgressBar::no_length()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}
