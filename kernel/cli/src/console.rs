//! Progress on standard error: bars on a terminal, and occasional lines anywhere else.

use std::collections::{HashMap, HashSet};
use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use coevo_core::service::progress::Progress;
use coevo_core::spend::Spend;
use coevo_core::{lock, text};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::output;

/// The least time between two lines of progress in a log.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

const BAR_TEMPLATE: &str =
    "{spinner} {prefix:<22!} [{bar:30.cyan}] {human_pos}/{human_len} {elapsed}";

pub struct Console {
    /// Unset when standard error is not a terminal.
    screen: Option<MultiProgress>,
    state: Mutex<State>,
}

struct State {
    bars: HashMap<String, ProgressBar>,
    footer: Option<ProgressBar>,
    status: String,
    spend: String,
    warned: HashSet<String>,
    logged: Instant,
}

impl Console {
    pub fn new() -> Arc<Self> {
        let state = State {
            bars: HashMap::new(),
            footer: None,
            status: String::new(),
            spend: String::new(),
            warned: HashSet::new(),
            logged: Instant::now(),
        };
        let screen = Some(MultiProgress::new())
            .filter(|screen| std::io::stderr().is_terminal() && !screen.is_hidden());
        Arc::new(Self {
            screen,
            state: Mutex::new(state),
        })
    }

    /// Prints one line above the bars.
    pub fn line(&self, line: &str) {
        // With standard error closed there is nobody to tell.
        let print = || drop(writeln!(std::io::stderr(), "{line}"));
        match &self.screen {
            Some(screen) => screen.suspend(print),
            None => print(),
        }
    }

    /// Removes every bar.
    pub fn clear(&self) {
        let mut state = lock(&self.state);
        for (_, bar) in state.bars.drain() {
            bar.finish_and_clear();
        }
        if let Some(footer) = state.footer.take() {
            footer.finish_and_clear();
        }
        state.status.clear();
        state.spend.clear();
    }

    fn draw_footer(&self, state: &mut State) {
        let Some(screen) = &self.screen else { return };
        let message = joined(&[&state.status, &state.spend], "\n");
        state
            .footer
            .get_or_insert_with(|| screen.add(styled("{msg:.dim}")))
            .set_message(message);
    }
}

fn styled(template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::no_length().with_style(style.progress_chars("=> "))
}

fn joined(parts: &[&str], separator: &str) -> String {
    parts
        .iter()
        .copied()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(separator)
}

impl Progress for Console {
    fn bar(&self, label: &str, done: u64, total: u64) {
        let label = text::printable(label);
        let mut state = lock(&self.state);
        let Some(screen) = &self.screen else {
            if state.logged.elapsed() >= LOG_INTERVAL {
                state.logged = Instant::now();
                self.line(&joined(
                    &[
                        &format!("{label} {done}/{total}"),
                        &state.status,
                        &state.spend,
                    ],
                    "; ",
                ));
            }
            return;
        };
        if done >= total {
            if let Some(bar) = state.bars.remove(&label) {
                bar.finish_and_clear();
            }
            return;
        }
        let bar = state.bars.entry(label.clone()).or_insert_with(|| {
            let bar = screen.insert(0, styled(BAR_TEMPLATE).with_prefix(label));
            // The clock runs on while a slow model is awaited.
            bar.enable_steady_tick(Duration::from_millis(250));
            bar
        });
        bar.set_length(total);
        bar.set_position(done);
    }

    fn status(&self, status: &str) {
        let mut state = lock(&self.state);
        state.status = text::printable(status);
        self.draw_footer(&mut state);
    }

    fn spend(&self, spend: &Spend) {
        let mut state = lock(&self.state);
        state.spend = output::spend(spend);
        self.draw_footer(&mut state);
    }

    fn say(&self, line: &str) {
        self.line(&text::printable(line));
    }

    fn warn(&self, warning: &str) {
        if lock(&self.state).warned.insert(warning.into()) {
            self.say(&format!("warning: {warning}"));
        }
    }
}
