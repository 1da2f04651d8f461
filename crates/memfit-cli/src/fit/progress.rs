//! Shows a search as it goes, on standard error.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use memfit::{
    Bytes,
    fit::{Answer, Progress},
    record::Entry,
};

use crate::{
    output::eprint,
    view::{self, DIM},
};

/// A terminal gets one line that changes. A log gets a line for each trial.
#[derive(Default)]
pub struct Display {
    spinner: Option<ProgressBar>,
    search: String,
    /// The search under way, for the name of its size.
    answer: Answer,
    /// The trials so far of this search, in brief.
    history: String,
    why_cold: String,
    /// Waits for a trial to run, since it is no help with a command that can't.
    unsaid: Option<String>,
    batch: u64,
    step: u64,
    held: Bytes,
}

impl Display {
    pub fn show(&mut self, news: Progress<'_>) {
        let has_run = matches!(news, Progress::Entry(Entry::Sample(_)) | Progress::Tried(_));
        if let Some(text) = self.unsaid.take_if(|_| has_run) {
            self.remark(&text);
        }
        match news {
            Progress::Search(answer) => {
                self.answer = answer.clone();
                self.begin(answer.title());
            }
            Progress::Aside(conditions) => self.begin(conditions.to_owned()),
            Progress::Cold(reason) if reason != self.why_cold => {
                self.why_cold = reason.to_owned();
                self.unsaid = Some(format!("each trial starts cold: {reason}"));
            }
            Progress::NoHeadStart(reason) => {
                self.remark(&format!("each trial repeats the script's slow start: {reason}"))
            }
            Progress::Entry(Entry::Retry { reason }) => self.remark(reason),
            Progress::Trial(batch) => (self.batch, self.step, self.held) = (batch, 0, Bytes::ZERO),
            Progress::Entry(Entry::Step { step, .. }) => self.step = *step,
            Progress::Entry(Entry::Sample(sample)) => {
                let gpu = sample.gpus.iter().filter_map(|gpu| gpu.total_bytes).max();
                self.held = gpu.unwrap_or(sample.host_bytes);
            }
            Progress::Tried(trial) => {
                let (style, outcome) = view::verdict(&trial.run);
                self.history += &format!("{} ", view::styled(style, &trial.batch.to_string()));
                if self.spinner().is_hidden() {
                    let Self { search, .. } = self;
                    let line =
                        format!("{search}: {}: {outcome}", self.answer.size_text(trial.batch));
                    eprint(&(view::styled(DIM, &line) + "\n"));
                }
            }
            _ => {}
        }
        let Self { search, history, batch, step, held, .. } = self;
        let search = memfit::text::printable(search);
        let message = format!("{search}: {history}| trying {batch}, step {step}, {held}");
        self.spinner().set_message(anstream::adapter::strip_str(&message).to_string());
    }

    /// Shows a terminal what is being done before the search begins.
    pub fn say(&mut self, doing: &str) {
        self.spinner().set_message(memfit::text::printable(doing));
    }

    fn remark(&mut self, text: &str) {
        let line = view::styled(DIM, text) + "\n";
        self.spinner().suspend(|| eprint(&line));
    }

    fn begin(&mut self, search: String) {
        (self.search, self.history) = (search, String::new());
    }

    fn spinner(&mut self) -> &ProgressBar {
        self.spinner.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
            let spinner = ProgressBar::new_spinner();
            spinner.set_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
            spinner.enable_steady_tick(Duration::from_millis(120));
            spinner
        })
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.spinner.iter().for_each(ProgressBar::finish_and_clear);
    }
}
