//! What is known about a job once it has ended.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    Bytes, Caveat, Error, ErrorKind,
    breakdown::{Breakdown, Growth},
    diagnose::Diagnosis,
    host::{Peak, Process},
};

/// How a job fared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It fitted, and ended well.
    Ok,
    /// It ran out of memory somewhere, even if it then carried on.
    Oom,
    /// It ended badly for another reason, or couldn't be simulated.
    Failed,
    /// It ran out of time.
    Timeout,
}

/// What ended a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ending {
    /// The job ended by itself, or something other than memfit ended it.
    Exit,
    /// It had taken the steps that were asked for.
    Steps,
    /// Its time was up.
    Timeout,
    /// memfit was told to stop.
    Interrupt,
    /// memfit ended it: it was past a budget, or there was no point in going on.
    Guard,
}

/// Why a job failed or timed out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// A stable `snake_case` name for programs to match on.
    pub kind: String,
    /// The cause.
    pub message: String,
    /// The next step.
    pub hint: Option<String>,
}

impl Failure {
    pub(crate) fn new(kind: &str, message: impl Into<String>) -> Self {
        Self { kind: kind.to_owned(), message: message.into(), hint: None }
    }

    pub(crate) fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = if error.kind() == ErrorKind::Usage { "usage" } else { "not_started" };
        Self { hint: error.hint().map(str::to_owned), ..Self::new(kind, error.to_string()) }
    }
}

/// A job's use of RAM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HostUse {
    /// The peak, and how it was measured.
    #[serde(flatten)]
    pub peak: Peak,
    /// The budget. Under a virtual GPU there is none unless one was given.
    pub limit_bytes: Option<Bytes>,
}

/// A job's use of /dev/shm. It is part of the job's RAM too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ShmUse {
    /// The most that /dev/shm grew while the job ran.
    pub peak_bytes: Bytes,
    /// What was free when it started.
    pub capacity_bytes: Bytes,
}

/// One process's use of one GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GpuUse {
    /// The GPU's place among the job's GPUs.
    pub index: usize,
    /// What its driver calls it.
    pub name: String,
    /// Whether it is virtual, so that these figures are predictions.
    #[serde(rename = "virtual")]
    pub is_virtual: bool,
    /// Whether its memory is the machine's RAM.
    pub unified: bool,
    /// The process's rank, in a job that has ranks.
    pub rank: Option<u32>,
    /// The job's budget on this GPU.
    pub capacity_bytes: Option<Bytes>,
    /// The most that tensors held.
    pub peak_allocated_bytes: Option<Bytes>,
    /// The most that PyTorch's allocator held, with its cache.
    pub peak_reserved_bytes: Option<Bytes>,
    /// The most that the process held: reserved plus overhead.
    pub peak_total_bytes: Option<Bytes>,
    /// What it held outside the allocator.
    pub overhead_bytes: Option<Bytes>,
    /// Whether the overhead comes from the table of cards, and not from a measurement.
    pub overhead_estimated: bool,
    /// What was left of the capacity at the peak, after all the job's processes.
    pub room_bytes: Option<Bytes>,
}

/// One rank of a distributed job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RankProcess {
    /// Its global rank.
    pub rank: u32,
    /// Its process's id.
    pub pid: u32,
    /// The most RAM that this process had resident, without its workers'.
    pub peak_resident_bytes: Option<Bytes>,
}

/// What stood between a dry run and the disk, beneath memfit's own view of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Guard {
    /// The kernel refused any write that the view missed.
    Landlock,
    /// This kernel has no Landlock.
    None,
}

/// What became of a dry run's files. Paths are absolute, and those in caches are left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Files {
    /// What refused the writes that the view missed.
    pub guard: Guard,
    /// The first 1000 of the logs, results and downloads that are now on the disk.
    pub created: Vec<String>,
    /// The first 1000 of the places that the job made, changed or removed, to no effect.
    pub discarded: Vec<String>,
}

impl Files {
    pub(super) fn new(
        guard: Guard,
        created: BTreeSet<String>,
        discarded: BTreeSet<String>,
    ) -> Self {
        let first = |paths: BTreeSet<String>| paths.into_iter().take(1000).collect();
        Self { guard, created: first(created), discarded: first(discarded) }
    }
}

/// The result of running a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Run {
    /// The version of this document's format.
    pub format: u32,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// How it fared.
    pub outcome: Outcome,
    /// What ended it.
    pub ended_by: Ending,
    /// The status that `memfit run` exits with.
    pub exit_code: i32,
    /// How long it ran.
    pub seconds: f64,
    /// The steps that a PyTorch job took.
    pub steps: Option<u64>,
    /// The batches that its model saw, when steps were limited.
    pub batches: Option<u64>,
    /// Whether an evaluation ran, when steps were limited.
    pub evaluated: Option<bool>,
    /// The size of its process group, in a distributed job.
    pub ranks: Option<u32>,
    /// The ranks that ran on this machine.
    #[serde(default)]
    pub rank_processes: Vec<RankProcess>,
    /// Its use of RAM.
    pub host: HostUse,
    /// Its use of /dev/shm.
    pub shm: Option<ShmUse>,
    /// Its use of GPUs.
    pub gpus: Vec<GpuUse>,
    /// Its largest processes.
    pub processes: Vec<Process>,
    /// Where its peak went, on each GPU or else in RAM. The tightest comes first.
    #[serde(default)]
    pub breakdowns: Vec<Breakdown>,
    /// What it keeps more of at every step.
    #[serde(default)]
    pub growth: Vec<Growth>,
    /// What became of its files, if it was a dry run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<Files>,
    /// Whatever makes these figures less certain.
    pub caveats: Vec<Caveat>,
    /// Why it ran out of memory, if it did.
    pub diagnosis: Option<Diagnosis>,
    /// Why it failed or timed out, if it did.
    pub failure: Option<Failure>,
    /// The end of a trial's output, or of another job's standard error if that is a file or a pipe.
    #[serde(skip)]
    pub output: String,
    #[serde(skip)]
    pub(crate) trace: Option<super::Trace>,
}

impl Run {
    /// The process with the least room on its GPU.
    pub fn tightest_gpu(&self) -> Option<&GpuUse> {
        let room = |gpu: &&GpuUse| gpu.room_bytes.unwrap_or(Bytes(u64::MAX));
        self.gpus.iter().min_by_key(room)
    }
}
