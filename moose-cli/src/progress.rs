//! What a run shows on stderr while it goes on.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use moose_core::op::Attribute;
use moose_runtime::Event;

/// Quicker runs show no bar.
const QUIET_FOR: Duration = Duration::from_millis(200);

/// A bar, which draws only on a terminal, and goes when this is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new() -> Progress {
        let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {elapsed}")
            .expect("the template is valid");
        Progress(ProgressBar::no_length().with_style(style))
    }

    /// If it `streams`, it also prints what loops give this process.
    pub fn observer(&self, streams: bool) -> Arc<dyn Fn(Event) + Send + Sync> {
        let (bar, start) = (self.0.clone(), Instant::now());
        Arc::new(move |event| match event {
            Event::Waiting(roles) => eprintln!("waiting for {}", roles.join(" and ")),
            Event::Received { value, .. } if streams => {
                // A reader that has gone loses nothing that the run saves.
                bar.suspend(|| writeln!(std::io::stdout(), "{}", value.to_json()).ok());
            }
            Event::Received { .. } => {}
            Event::Progress { .. } if start.elapsed() < QUIET_FOR => {}
            Event::Progress { done, total } => bar.update(|state| {
                state.set_len(total);
                state.set_pos(done);
            }),
        })
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
