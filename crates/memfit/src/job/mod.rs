//! Runs a command, measures and guards its whole tree of processes, and says how it ended.

mod breakdowns;
mod dry;
mod environment;
mod events;
mod gpus;
mod keeper;
mod launch;
mod output;
mod result;
mod roster;
mod signals;
mod story;
mod supervisor;
mod timeline;
mod trackers;
mod verdict;
pub(crate) mod warm;
mod workspace;

use std::{ffi::OsString, path::PathBuf, time::Duration};

pub(crate) use dry::RealFiles;
pub(crate) use events::{Move, Trace};
pub(crate) use gpus::virtual_capacity;
pub use result::{
    Ending, Failure, Files, GpuUse, Guard, HostUse, Outcome, RankProcess, Run, ShmUse,
};
pub use signals::Signals;
pub(crate) use signals::name as signal_name;

use crate::{Bytes, Error, Result, Size, breakdown::Tracing, gpu::Cards, host, record::Entry};

/// How a job is connected to the world.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// As if memfit weren't there: input, output, the terminal and signals pass through.
    #[default]
    Attached,
    /// The same, but the job's standard output goes to standard error.
    AttachedToStderr,
    /// A throwaway: it gets no input, only the end of its output is kept, its changes to files
    /// are discarded, and it ends at the first sign of running out of memory.
    Trial,
}

/// A command, and the conditions to run it under.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Job {
    /// The program and its arguments. They never pass through a shell.
    pub command: Vec<OsString>,
    /// Variables to add to the environment.
    pub variables: Vec<(OsString, OsString)>,
    /// How it is connected.
    pub mode: Mode,
    /// The budget for RAM. A share is of the total that this process can use.
    pub limit: Option<Size>,
    /// Virtual cards to run on, in place of any real ones.
    pub gpu: Option<Cards>,
    /// The virtual GPU's library, for a program that isn't installed beside it.
    pub gpu_library: Option<PathBuf>,
    /// The budget on each GPU. A share is of the card.
    pub gpu_limit: Option<Size>,
    /// Run one rank that stands for this many, on a virtual GPU.
    pub ranks: Option<u32>,
    /// Divide every budget among this many copies of the job.
    pub copies: u32,
    /// End a PyTorch job after this many steps.
    pub steps: Option<u64>,
    /// Go on past `steps` for up to this long, while the inputs' shapes keep changing.
    pub explore: Option<Duration>,
    /// End the job after this long.
    pub timeout: Option<Duration>,
    /// For how long to follow where a PyTorch job's memory goes.
    pub tracing: Tracing,
    /// Files and folders that a trial or a virtual run really writes.
    pub keep: Vec<PathBuf>,
    /// Discard even the logs, results and downloads that such a run makes elsewhere.
    pub discard_all: bool,
}

impl Job {
    /// A job that runs attached, to its end, with no budget.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            variables: Vec::new(),
            mode: Mode::default(),
            limit: None,
            gpu: None,
            gpu_library: None,
            gpu_limit: None,
            ranks: None,
            copies: 1,
            steps: None,
            explore: None,
            timeout: None,
            tracing: Tracing::Never,
            keep: Vec::new(),
            discard_all: false,
        }
    }

    /// Runs the job. `observe` gets each entry of its record as it happens.
    ///
    /// An error means that the job never started. How a started job fared is in the [`Run`].
    pub fn run(&self, signals: &mut Signals, observe: &mut dyn FnMut(&Entry)) -> Result<Run> {
        self.run_from(None, &RealFiles::default(), signals, observe)
    }

    /// The same, as a fork of `server` if there is one, and blind to what is in `real_files`.
    pub(crate) fn run_from(
        &self,
        server: Option<&warm::Server>,
        real_files: &RealFiles,
        signals: &mut Signals,
        observe: &mut dyn FnMut(&Entry),
    ) -> Result<Run> {
        if self.ranks.is_some() && self.gpu.is_none() {
            return Err(Error::usage(
                "--ranks needs a virtual GPU to stand in for the other ranks",
            )
            .with_hint("add --gpu CARD; or run real ranks, with torchrun after the --"));
        }
        self.check_dry_run()?;
        supervisor::supervise(self, server, real_files, signals, observe)
    }

    pub(crate) fn check_dry_run(&self) -> Result<()> {
        match self.is_dry() {
            true => dry::check_command(self),
            false if self.discard_all => {
                Err(Error::usage("--keep none is for a dry run, and this job would run for real")
                    .with_hint("add --gpu CARD, or leave --keep off"))
            }
            false => Ok(()),
        }
    }

    /// Whether the job's results are thrown away, so that it must cost the user nothing.
    pub(crate) fn is_dry(&self) -> bool {
        self.mode == Mode::Trial || self.gpu.is_some()
    }

    /// One copy's part of a budget.
    pub(crate) fn share(&self, budget: Bytes) -> Bytes {
        Bytes(budget.0 / u64::from(self.copies.max(1)))
    }

    /// The command, for showing.
    pub(crate) fn words(&self) -> Vec<String> {
        self.command.iter().map(|word| word.to_string_lossy().into_owned()).collect()
    }
}

/// What a dry job leaves of the available RAM, so that the machine never swaps or kills.
pub(crate) fn reserve(memory: &host::Memory) -> Bytes {
    memory.available_bytes.scaled(0.02).clamp(Bytes::mib(16), Bytes::gib(1))
}

/// The RAM that a dry job can safely have.
pub(crate) fn spare_ram(memory: &host::Memory) -> Bytes {
    memory.available_bytes - reserve(memory)
}
