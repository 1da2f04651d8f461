//! What a search found.

use std::fmt;

use memfit_protocol::CaveatKind;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Choice, Coverage, Failure, Files, GpuUse, Outcome, Phase, Resource, Run, Serving, Timing,
    Verdict,
};
use crate::{Bytes, Caveat};

/// The name of the size that is searched unless another is given.
pub(crate) const BATCH: &str = "batch";
/// The name that asks for the fewest GPUs.
pub(crate) const RANKS: &str = "ranks";

pub(crate) fn size_text(name: &str, size: u64) -> String {
    match (name, size) {
        (RANKS, 1) => "1 GPU".to_owned(),
        (RANKS, _) => format!("{size} GPUs"),
        _ => format!("{name} {size}"),
    }
}

/// The answers for every card and variant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Fit {
    /// The version of this document's format.
    pub format: u32,
    /// The command, with its placeholders.
    pub command: Vec<String>,
    /// The fraction of each budget that a recommended size leaves free.
    pub headroom: f64,
    /// One for each card and variant.
    pub results: Vec<Answer>,
    /// The fastest and the cheapest of them, if several have a time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub choice: Option<Choice>,
    /// What became of all the trials' files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<Files>,
}

impl Fit {
    /// The answer that the headline is about. A server's best card is the one whose cache holds the most.
    #[doc(hidden)]
    pub fn best(&self) -> Option<&Answer> {
        self.results.iter().rev().max_by_key(|it| {
            let size =
                it.largest.map(|size| if it.is_for_ranks() { u64::MAX - size } else { size });
            (it.served().map(|serving| serving.kv_cache_tokens), size)
        })
    }
}

/// What kept the size from being larger, or the GPUs from being fewer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// GPU memory.
    Gpu,
    /// RAM.
    Host,
    /// /dev/shm.
    Shm,
    /// The top of the range.
    Max,
    /// A larger batch took no step, as when the data has fewer samples.
    Data,
    /// The job fails at the next size for a reason other than memory, such as its position limit.
    Rejected,
    /// The bottom of the range, in a search for the fewest GPUs.
    Min,
}

impl From<Resource> for Limit {
    fn from(resource: Resource) -> Self {
        match resource {
            Resource::Gpu => Self::Gpu,
            Resource::Host => Self::Host,
            Resource::Shm => Self::Shm,
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gpu => Resource::Gpu.fmt(f),
            Self::Host => Resource::Host.fmt(f),
            Self::Shm => Resource::Shm.fmt(f),
            Self::Max => f.pad("--max"),
            Self::Data => f.pad("the amount of data"),
            Self::Rejected => f.pad("what the job accepts"),
            Self::Min => f.pad("--min"),
        }
    }
}

/// The answer for one card and variant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Answer {
    /// The virtual cards, or `None` for this machine.
    pub gpu: Option<String>,
    /// The value of each varied placeholder.
    pub variant: Map<String, Value>,
    /// The name of the size that was searched, such as `batch`, `length` or `ranks`.
    #[serde(default = "batch")]
    pub searched: String,
    /// The size that passed while the next failed, or the top of the range. For `ranks`, the fewest.
    pub largest: Option<u64>,
    /// In a search for `ranks`, the count that passed while the one below it failed.
    #[serde(default)]
    pub fewest_ranks: Option<u64>,
    /// The largest size that ran and left the headroom. For `ranks`, the smallest.
    pub recommended: Option<u64>,
    /// Whether the size to use fits the whole job. `None` in what the first release wrote.
    #[serde(default)]
    pub verdict: Option<Verdict>,
    /// How much of the job was seen.
    #[serde(default)]
    pub coverage: Option<Coverage>,
    /// What the job's inference engine can serve. With no size to search, that is the whole answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serving: Option<Serving>,
    /// The time of a step at the size to use, if that was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timing: Option<Timing>,
    /// An hour's rent for all its cards, if a price was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub price: Option<f64>,
    /// How long the whole job takes, if its samples were given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hours: Option<f64>,
    /// Those hours at that price.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// What kept it from being larger.
    pub limited_by: Option<Limit>,
    /// For a target batch, each rank's batch in one pass.
    pub micro_batch: Option<u64>,
    /// For a target batch, the passes in each step.
    pub accumulation_steps: Option<u64>,
    /// The command to run next, after any variables that it needs.
    pub next_command: Option<Vec<String>>,
    /// The changes to config files that go with that command.
    #[serde(default)]
    pub changed_lines: Vec<ChangedLine>,
    /// The search's trials, in the order that they ran.
    pub trials: Vec<Trial>,
    /// Trials that stopped before a higher peak that was found later, or that couldn't look ahead.
    #[serde(default)]
    pub superseded_trials: Vec<Trial>,
    /// Settings that were measured to let a larger size fit.
    pub advice: Vec<Advice>,
    /// The changes to the script that were tried, if that was asked for.
    #[serde(default)]
    pub remedies: Vec<Remedy>,
    /// The others.
    #[serde(default)]
    pub skipped_remedies: Vec<SkippedRemedy>,
    /// Whatever makes the answer less certain.
    pub caveats: Vec<Caveat>,
    /// Why trials weren't forked from a Python that had done its imports, if they weren't.
    pub cold_reason: Option<String>,
    /// Why the search stopped without an answer, if it did.
    pub failure: Option<Failure>,
    /// The size that looked ahead, if it wasn't the largest.
    #[serde(skip)]
    pub(crate) looked_at: Option<u64>,
}

fn batch() -> String {
    BATCH.to_owned()
}

impl Answer {
    /// The cache of a server that started, in a search with no size.
    pub(crate) fn served(&self) -> Option<Serving> {
        self.serving.filter(|_| self.only_run().is_some_and(|run| run.outcome == Outcome::Ok))
    }

    /// Whether the search was for the fewest GPUs, so that less is better.
    pub fn is_for_ranks(&self) -> bool {
        self.searched == RANKS
    }

    /// What its figure is, as in `largest length` or `fewest GPUs`.
    #[doc(hidden)]
    pub fn heading(&self) -> String {
        if self.is_for_ranks() {
            "fewest GPUs".into()
        } else {
            format!("largest {}", self.searched)
        }
    }

    /// A size of this search in words, as in `length 2048` or `8 GPUs`.
    #[doc(hidden)]
    pub fn size_text(&self, size: u64) -> String {
        size_text(&self.searched, size)
    }

    /// The trial just past the answer: at the next size, or on the next fewer GPUs.
    pub(crate) fn beyond(&self) -> Option<&Trial> {
        let Some(answer) = self.largest else { return self.nearest_miss() };
        let is_past =
            |it: &&Trial| if self.is_for_ranks() { it.batch < answer } else { it.batch > answer };
        self.trials.iter().filter(is_past).min_by_key(|trial| trial.batch.abs_diff(answer))
    }

    /// The trial that shows how far the job is from fitting, when nothing does.
    #[doc(hidden)]
    pub fn nearest_miss(&self) -> Option<&Trial> {
        let misses = self.trials.iter().filter(|it| it.run.outcome == Outcome::Oom);
        match self.is_for_ranks() {
            true => misses.max_by_key(|it| it.batch),
            false => misses.rev().min_by_key(|it| it.batch),
        }
    }

    /// The trial that saw the most of the job.
    pub(crate) fn furthest_trial(&self) -> Option<&Trial> {
        self.trial(self.looked_at.or(self.largest)?)
    }

    /// The trial of the advised size whose room the verdict rests on.
    ///
    /// A long trial can fill the card with cache, so the first at that size shows its room best,
    /// unless the size was confirmed on a smaller card.
    #[doc(hidden)]
    pub fn verdict_trial(&self) -> Option<&Trial> {
        let size = self.recommended.or(self.largest)?;
        let mut trials = self.trials.iter().filter(|trial| trial.batch == size);
        let is_confirmed = self.caveats.iter().any(|it| it.kind == CaveatKind::CacheInHeadroom);
        if is_confirmed { trials.next_back() } else { trials.next() }
    }

    /// Its last trial, if the job only serves and has no size to search.
    pub fn only_run(&self) -> Option<&Run> {
        let has_no_size = self.limited_by.is_none() && self.failure.is_none();
        self.trials.last().map(|trial| &trial.run).filter(|_| has_no_size)
    }

    /// The card and variant.
    pub fn title(&self) -> String {
        let value = |(name, value): (&String, &Value)| {
            format!("{name}={}", value.as_str().unwrap_or_default())
        };
        let place =
            self.gpu.as_ref().map_or("this machine".to_owned(), |gpu| format!("virtual {gpu}"));
        [place].into_iter().chain(self.variant.iter().map(value)).collect::<Vec<_>>().join(" ")
    }

    /// The search's last trial of this size.
    pub fn trial(&self, batch: u64) -> Option<&Trial> {
        self.trials.iter().rfind(|trial| trial.batch == batch && trial.accumulation_steps.is_none())
    }
}

/// Lines of a config file, as they are and as they should be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ChangedLine {
    /// The file, as it was given.
    pub file: String,
    /// The number of the first, from 1. New lines go before it.
    pub line: usize,
    /// What is there now. It is empty where lines are only added.
    pub before: Vec<String>,
    /// What takes its place.
    pub after: Vec<String>,
}

/// A change to the script, or several together, and what a search with it found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Remedy {
    /// `activation_checkpointing`, `mixed_precision`, `fused_optimizer` or `optimizer_8bit`, or
    /// several of them joined by `+`.
    pub name: String,
    /// Whether its sizes were measured.
    pub status: RemedyStatus,
    /// Why they weren't.
    pub reason: Option<String>,
    /// The search's `largest` with it.
    pub largest: Option<u64>,
    /// The search's `recommended` with it.
    pub recommended: Option<u64>,
    /// The search's `verdict` with it.
    pub verdict: Option<Verdict>,
    /// What the job needs with it, if still nothing fits.
    pub needed_bytes: Option<Bytes>,
    /// What to do by hand, in the terms of the job's framework.
    pub change: Option<String>,
    /// The search's `timing` with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timing: Option<Timing>,
    /// What it usually costs in speed or numerics. That isn't measured.
    pub cost: String,
    /// The trials that measured it.
    pub trials: Vec<Trial>,
}

/// What became of a remedy that was tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RemedyStatus {
    /// It was seen at work, and the search was made with it.
    Measured,
    /// It didn't take effect, so nothing is known of its gain.
    NoEffect,
    /// The job failed with it.
    Failed,
}

/// A remedy that wasn't worth a trial.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct SkippedRemedy {
    /// As for a [`Remedy`].
    pub name: String,
    /// Why, as a clause.
    pub reason: String,
}

/// A setting that needs no change to the script, and what it gained.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Advice {
    /// The environment variable.
    pub variable: String,
    /// Its whole value, with what it held before.
    pub value: String,
    /// The gain, in a sentence.
    pub message: String,
    /// The largest size with this setting.
    pub largest: u64,
    /// The trials that measured it.
    pub trials: Vec<Trial>,
}

/// One run of the job at one size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Trial {
    /// The size, whatever its name.
    pub batch: u64,
    /// What filled `{accum}`, in a trial that confirms a target batch.
    pub accumulation_steps: Option<u64>,
    /// When even the smallest size doesn't fit, what it needed in a further trial with more room.
    pub needed_bytes: Option<Bytes>,
    /// How it went.
    #[serde(flatten)]
    pub run: Run,
}

impl Trial {
    /// For a search of batches. A model's input doesn't always have the batch as its first dimension.
    pub(crate) fn count_samples_by_batch(&mut self) {
        let input = self
            .run
            .coverage
            .as_ref()
            .and_then(|it| it.largest_input.as_deref())
            .unwrap_or_default();
        // Otherwise the script has divided the batch, among ranks or passes, and the input is right.
        let is_elsewhere = input.first().is_none_or(|&first| first == 1 || first > self.batch)
            || input.contains(&self.batch);
        if let Some(timing) = self.run.timing.as_mut().filter(|it| is_elsewhere && it.calls > 0.0) {
            timing.samples_per_second =
                Some(timing.calls * self.batch as f64 / timing.step_seconds);
        }
    }

    /// For memfit's own use: what it means that this trial, the smallest, ran out.
    #[doc(hidden)]
    pub fn nothing_fits(&self) -> &'static str {
        match self.run.breakdowns.first().map(|it| (it.phase, it.step)) {
            _ if self.run.at_most => "Nothing is sure to fit",
            Some((Some(Phase::Evaluation), Some(1..))) => {
                "The evaluation doesn't fit, though training would"
            }
            Some((Some(Phase::Evaluation), _)) => "The evaluation doesn't fit",
            _ => "Nothing fits",
        }
    }

    /// The process with the least room on its GPU.
    pub fn tightest_gpu(&self) -> Option<&GpuUse> {
        self.run.tightest_gpu()
    }

    /// Its budget for one resource.
    pub fn budget_of(&self, resource: Resource) -> Option<Bytes> {
        match resource {
            Resource::Gpu => self.tightest_gpu()?.capacity_bytes,
            Resource::Host => self.run.host.limit_bytes,
            Resource::Shm => Some(self.run.shm?.capacity_bytes),
        }
    }
}
