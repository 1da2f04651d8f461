//! What a search found.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::search::{Load, Loads};
use crate::{
    Bytes, Caveat,
    diagnose::Resource,
    job::{Failure, Files, GpuUse, Outcome, Run},
};

/// The answers for every card and variant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    /// What became of all the trials' files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<Files>,
}

/// What kept the batch from being larger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
        }
    }
}

/// The answer for one card and variant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// The virtual cards, or `None` for this machine.
    pub gpu: Option<String>,
    /// The value of each varied placeholder.
    pub variant: Map<String, Value>,
    /// The size that passed while the next failed, or the top of the range.
    pub largest: Option<u64>,
    /// The largest size that ran and left the headroom.
    pub recommended: Option<u64>,
    /// What kept it from being larger.
    pub limited_by: Option<Limit>,
    /// For a target batch, each rank's batch in one pass.
    pub micro_batch: Option<u64>,
    /// For a target batch, the passes in each step.
    pub accumulation_steps: Option<u64>,
    /// The command to run next, after any variables that it needs.
    pub next_command: Option<Vec<String>>,
    /// The search's trials, in the order that they ran.
    pub trials: Vec<Trial>,
    /// Settings that were measured to let a larger batch fit.
    pub advice: Vec<Advice>,
    /// Whatever makes the answer less certain.
    pub caveats: Vec<Caveat>,
    /// Why trials weren't forked from a Python that had done its imports, if they weren't.
    pub cold_reason: Option<String>,
    /// Why the search stopped without an answer, if it did.
    pub failure: Option<Failure>,
}

impl Answer {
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

/// A setting that needs no change to the script, and what it gained.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Advice {
    /// The environment variable.
    pub variable: String,
    /// Its whole value, with what it held before.
    pub value: String,
    /// The gain, in a sentence.
    pub message: String,
    /// The largest batch with this setting.
    pub largest: u64,
    /// The trials that measured it.
    pub trials: Vec<Trial>,
}

/// One run of the job at one size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trial {
    /// The size.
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

    /// The peak that decides whether it fits: the GPU's if it used one, and otherwise RAM's.
    pub(super) fn main_peak(&self) -> Option<Bytes> {
        match self.tightest_gpu() {
            Some(gpu) => gpu.peak_allocated_bytes.or(gpu.peak_total_bytes),
            None => self.run.host.peak.peak_bytes,
        }
    }

    /// Whether a PyTorch job passed with less RAM to spare than its peak varies between runs.
    pub(super) fn is_a_narrow_pass(&self) -> bool {
        self.run.steps > Some(0) && self.loads().is_some_and(|[ram, ..]| ram.held > 0.95)
    }

    /// The least that it needed of its GPU, as a share, if an allocation failed there.
    pub(super) fn failed_need(&self) -> Option<f64> {
        let diagnosis =
            self.run.diagnosis.as_ref().filter(|it| it.resource == Some(Resource::Gpu))?;
        let gpu = self.tightest_gpu()?;
        let need = diagnosis.allocated_bytes? + diagnosis.requested_bytes? + gpu.overhead_bytes?;
        Some(need.share_of(gpu.capacity_bytes?))
    }

    /// How full RAM, the tightest GPU and /dev/shm were, if it passed.
    pub(super) fn loads(&self) -> Option<Loads> {
        let load = |held: Option<Bytes>, cache: Bytes, budget: Option<Bytes>| {
            let (held, budget) = held.zip(budget)?;
            Some(Load { held: held.share_of(budget), firm: (held - cache).share_of(budget) })
        };
        let (run, none) = (&self.run, Bytes::ZERO);
        let gpu = self.tightest_gpu().and_then(|gpu| {
            let cache = gpu.peak_reserved_bytes.zip(gpu.peak_allocated_bytes).map(|(r, a)| r - a);
            let held = gpu.capacity_bytes? - gpu.room_bytes?;
            load(Some(held), cache.unwrap_or_default(), gpu.capacity_bytes)
        });
        let unified = run.gpus.iter().filter(|gpu| gpu.unified).filter_map(|g| g.peak_total_bytes);
        let ram = run.host.peak.peak_bytes.map(|peak| peak + unified.sum());
        let is_here = run.host.limit_bytes.is_some() && !run.gpus.iter().any(|gpu| gpu.is_virtual);
        let shm = run.shm.filter(|_| is_here);
        let shm = shm.and_then(|shm| load(Some(shm.peak_bytes), none, Some(shm.capacity_bytes)));
        let loads = [load(ram, none, run.host.limit_bytes), gpu, shm];
        (run.outcome == Outcome::Ok).then(|| loads.map(Option::unwrap_or_default))
    }
}
