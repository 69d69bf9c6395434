//! Showing a job's progress on stderr.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use super::{Console, signals};
use crate::base::lock::locked;
use crate::base::monitor::{Monitor, Stage};

/// How often a log gets a line, where a terminal would have a bar.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

pub struct Progress<'a> {
    console: &'a Console,
    stage: Mutex<Option<Shown>>,
    warnings: Mutex<Vec<String>>,
}

struct Shown {
    bar: ProgressBar,
    logged: Instant,
}

impl<'a> Progress<'a> {
    pub fn new(console: &'a Console) -> Self {
        Self { console, stage: Mutex::default(), warnings: Mutex::default() }
    }

    /// All that it has shown.
    pub fn warnings(&self) -> Vec<String> {
        locked(&self.warnings).clone()
    }

    /// Takes the bar off the terminal, so that results can be printed.
    pub fn clear(&self) {
        self.stage().take().inspect(|shown| shown.bar.finish_and_clear());
    }

    fn stage(&self) -> MutexGuard<'_, Option<Shown>> {
        locked(&self.stage)
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.clear();
    }
}

impl Monitor for Progress<'_> {
    fn start(&self, stage: Stage, steps: u64) {
        const TIMED: &str = "{msg} [{wide_bar}] {percent:>3}%, {eta} left";
        let (name, template) = match stage {
            Stage::Measuring => ("Measuring", TIMED),
            Stage::Gradients => ("Taking gradients", TIMED),
            Stage::Probing => ("Probing", TIMED),
            Stage::Writing => ("Writing text", TIMED),
            Stage::Equalizing => ("Equalizing", TIMED),
            Stage::RunningElsewhere => ("Running llama-perplexity", TIMED),
            Stage::Drafting => ("Drafting", TIMED),
            Stage::TryingSinks => ("Trying first tokens", TIMED),
            Stage::Rounding => ("Calibrating", TIMED),
            Stage::Distilling => ("Distilling", TIMED),
            Stage::Quantizing => ("Quantizing", TIMED),
            Stage::Checking => ("Checking", TIMED),
            Stage::Copying => ("Copying", TIMED),
            Stage::Running => ("Running", TIMED),
            Stage::Cases => ("Cases", "[{wide_bar}] {pos} of {len} cases"),
        };
        self.clear();
        if !self.console.quiet {
            let style = ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ");
            let bar = ProgressBar::new(steps).with_style(style).with_message(name);
            *self.stage() = Some(Shown { bar, logged: Instant::now() });
        }
    }

    fn advance(&self, steps: u64) {
        let Some(Shown { bar, logged }) = &mut *self.stage() else { return };
        bar.inc(steps);
        if logged.elapsed() > LOG_INTERVAL && !io::stderr().is_terminal() {
            let done = bar.position() as f64 / bar.length().unwrap_or(1).max(1) as f64;
            let left = HumanDuration(bar.elapsed().mul_f64((1.0 - done).max(0.0) / done.max(1e-6)));
            let _ = writeln!(io::stderr(), "{}: {:.0}%, {left} left", bar.message(), 100.0 * done);
            *logged = Instant::now();
        }
    }

    fn warn(&self, message: &str) {
        locked(&self.warnings).push(message.into());
        match &*self.stage() {
            Some(shown) => shown.bar.suspend(|| self.console.warn(message)),
            None => self.console.warn(message),
        }
    }

    fn note(&self, message: &str) {
        let say = || drop(self.console.say(&format!("{message}\n")));
        self.stage().as_ref().map_or_else(say, |shown| shown.bar.suspend(say));
    }

    fn is_interrupted(&self) -> bool {
        signals::has_come()
    }
}
