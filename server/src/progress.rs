//! Progress of long work, on standard error: a bar on a terminal, log lines elsewhere.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const LOG_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Progress {
    bar: ProgressBar,
    logged: Instant,
}

impl Progress {
    pub fn new(label: &'static str, total: u64) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}% {eta}");
        let bar = ProgressBar::new(total).with_style(style.expect("the template is valid"));
        Self {
            bar: bar.with_message(label).with_finish(ProgressFinish::AndClear),
            logged: Instant::now(),
        }
    }

    pub fn set(&mut self, done: u64) {
        self.bar.set_position(done);
        if self.bar.is_hidden() && self.logged.elapsed() >= LOG_INTERVAL {
            self.logged = Instant::now();
            let percent = done * 100 / self.bar.length().unwrap_or(0).max(1);
            tracing::info!(percent, "{}", self.bar.message());
        }
    }
}
