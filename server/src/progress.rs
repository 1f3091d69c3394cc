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
        Self::styled(label, ProgressBar::new(total), "{msg} {wide_bar} {percent:>3}% {eta}")
    }

    /// For rows whose number is not known in advance.
    pub fn counting(label: &'static str) -> Self {
        Self::styled(label, ProgressBar::no_length(), "{msg}: {human_pos} rows in {elapsed}")
    }

    fn styled(label: &'static str, bar: ProgressBar, template: &str) -> Self {
        let bar = bar.with_style(ProgressStyle::with_template(template).expect("it is valid"));
        Self {
            bar: bar.with_message(label).with_finish(ProgressFinish::AndClear),
            logged: Instant::now(),
        }
    }

    pub fn set(&mut self, done: u64) {
        self.bar.set_position(done);
        if self.bar.is_hidden() && self.logged.elapsed() >= LOG_INTERVAL {
            self.logged = Instant::now();
            let percent = self.bar.length().map(|total| done * 100 / total.max(1));
            let rows = percent.is_none().then_some(done);
            tracing::info!(percent, rows, "{}", self.bar.message());
        }
    }

    /// Takes the bar off the screen while `print` runs.
    pub fn suspend(&self, print: impl FnOnce()) {
        self.bar.suspend(print);
    }
}
