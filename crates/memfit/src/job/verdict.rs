//! Decides how a job fared, from all that was seen of it.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

use super::{
    Ending, Failure, GpuUse, HostUse, Job, Mode, Outcome, ShmUse,
    events::Torch,
    signals,
    story::{self, Oom, Story},
};
use crate::{
    Bytes, Caveat,
    diagnose::{self, Cause, Diagnosis, Resource},
    host::{Method, Process},
};

const KILLED: i32 = 128 + libc::SIGKILL;
/// As for timeout(1).
const TIMED_OUT: i32 = 124;
pub(super) const COULD_NOT_SIMULATE: i32 = 3;

/// How a job was seen to run out of RAM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shortage {
    /// The kernel killed one of its processes.
    Killed,
    /// The watchdog saw it pass its budget.
    OverBudget,
    /// The machine was about to swap or kill.
    MachineDrained,
}

pub(super) struct Evidence<'a> {
    pub job: &'a Job,
    pub status: Option<ExitStatus>,
    pub ending: Option<Ending>,
    pub interrupt: Option<i32>,
    pub shortage: Option<Shortage>,
    pub short_rank: Option<u32>,
    pub host: HostUse,
    /// The RAM limit in force, which under a virtual GPU needn't be the budget.
    pub enforced: Option<Bytes>,
    pub machine_total: Bytes,
    pub shm: Option<ShmUse>,
    pub gpu_over_budget: Option<GpuUse>,
    pub used_a_gpu: bool,
    pub story: &'a Story,
    pub output: &'a str,
    pub output_is_shared: bool,
}

pub(super) struct Verdict {
    pub outcome: Outcome,
    pub ended_by: Ending,
    pub exit_code: i32,
    pub diagnosis: Option<Diagnosis>,
    pub failure: Option<Failure>,
    pub caveats: Vec<Caveat>,
}

pub(super) fn judge(seen: &Evidence<'_>) -> Verdict {
    let code = seen.exit_code();
    let interrupt = seen.interrupt.filter(|_| code != 0 || seen.job.mode == Mode::Trial);
    let mut verdict = Verdict {
        outcome: Outcome::Ok,
        ended_by: seen.ending.or(interrupt.map(|_| Ending::Interrupt)).unwrap_or(Ending::Exit),
        exit_code: code,
        diagnosis: None,
        failure: None,
        caveats: seen.caveats(),
    };
    let shown = seen.out_of_memory(code);
    let said = if shown.is_none() { seen.said_out_of_memory(code) } else { None };
    if said.is_some() && seen.output_is_shared {
        let message = "The out-of-memory message was read from the file that standard error goes \
                       to. If other jobs write there too, it may be theirs.";
        verdict.caveats.push(Caveat::new("shared_log", message));
    }
    let mut fail = |outcome, exit_code, failure| {
        (verdict.outcome, verdict.exit_code, verdict.failure) = (outcome, exit_code, Some(failure));
    };
    let unsimulated = seen.story.torch.as_ref().filter(|_| seen.job.gpu.is_some());
    if let Some(failure) = seen.story.fatal.clone().or(unsimulated.and_then(cannot_simulate)) {
        fail(Outcome::Failed, COULD_NOT_SIMULATE, failure);
    } else if let Some(diagnosis) = shown.or(said) {
        if let Some(failure) = seen.only_this_machine_ran_out(&diagnosis) {
            fail(Outcome::Failed, COULD_NOT_SIMULATE, failure);
        } else {
            let was_killed = seen.shortage.is_some() || seen.gpu_over_budget.is_some();
            verdict.exit_code = if was_killed && code == 0 { KILLED } else { code };
            (verdict.outcome, verdict.diagnosis) = (Outcome::Oom, Some(diagnosis));
        }
    } else if seen.ending == Some(Ending::Timeout) {
        fail(Outcome::Timeout, TIMED_OUT, seen.timed_out());
    } else if let Some(signal) = interrupt {
        let message = format!("interrupted by {}", signals::name(signal));
        fail(Outcome::Failed, code, Failure::new("interrupted", message));
    } else if code != 0 {
        fail(Outcome::Failed, code, seen.crashed(code));
    } else if seen.job.gpu.is_some() && !seen.used_a_gpu {
        fail(Outcome::Failed, COULD_NOT_SIMULATE, gpu_unused());
    }
    verdict
}

impl Evidence<'_> {
    fn exit_code(&self) -> i32 {
        match (self.ending, self.status) {
            (Some(Ending::Steps), _) => 0,
            (Some(Ending::Interrupt), _) => 128 + self.interrupt.unwrap_or(libc::SIGINT),
            (_, Some(status)) => status.code().unwrap_or(128 + status.signal().unwrap_or(0)),
            (_, None) => KILLED,
        }
    }

    /// The `--limit` that was given and the smaller budget in force, if this machine has too little.
    fn limit_out_of_reach(&self) -> Option<(Bytes, Bytes)> {
        let given = self.job.share(self.job.limit?.of(self.machine_total));
        Some((given, self.host.limit_bytes.filter(|&budget| budget < given)?))
    }

    fn out_of_memory(&self, code: i32) -> Option<Diagnosis> {
        let raised = self.story.oom.as_ref();
        if let Some(oom) = raised.filter(|oom| oom.diagnosis.resource == Some(Resource::Gpu)) {
            return Some(oom.diagnosis.clone());
        }
        if let Some(shortage) = self.shortage {
            let is_limit = self.job.limit.is_some()
                && self.limit_out_of_reach().is_none()
                && shortage != Shortage::MachineDrained;
            let cause = if is_limit { Cause::Limit } else { Cause::TooLarge };
            let budget = self.enforced.or(Some(self.machine_total));
            return Some(diagnose::exhausted(
                Resource::Host,
                budget,
                self.host.peak.peak_bytes,
                cause,
                self.short_rank,
            ));
        }
        if let Some(used) = &self.gpu_over_budget {
            let (budget, peak) = (used.capacity_bytes, used.peak_total_bytes);
            let cause = if self.job.gpu_limit.is_some() { Cause::Limit } else { Cause::TooLarge };
            return Some(diagnose::exhausted(Resource::Gpu, budget, peak, cause, used.rank));
        }
        // Writing to a mapping of a full /dev/shm gives SIGBUS, and no message.
        let is_full = |shm: &ShmUse| match self.job.copies {
            1 => code == 128 + libc::SIGBUS && shm.peak_bytes > shm.capacity_bytes.scaled(0.8),
            _ => self.job.gpu.is_none() && shm.peak_bytes > shm.capacity_bytes,
        };
        if let Some(ShmUse { peak_bytes, capacity_bytes }) = self.shm.filter(is_full) {
            let (budget, peak) = (Some(capacity_bytes), Some(peak_bytes));
            return Some(diagnose::exhausted(Resource::Shm, budget, peak, Cause::Limit, None));
        }
        // A helper process can die of memory in a job that ends well without it.
        raised.filter(|oom| code != 0 || !oom.is_uncaught).map(|oom| oom.diagnosis.clone())
    }

    /// Words alone count only when they explain a failure that nothing else does.
    fn said_out_of_memory(&self, code: i32) -> Option<Diagnosis> {
        let ended_itself = self.ending.is_none() && self.interrupt.is_none();
        let is_unexplained = code != 0 && ended_itself && self.story.exception.is_none();
        let said = is_unexplained.then(|| diagnose::classify(self.output));
        said.filter(|said| said.is_oom && said.confidence == diagnose::Confidence::Certain)
    }

    /// Under a virtual GPU, this machine's RAM says nothing about the target's.
    fn only_this_machine_ran_out(&self, diagnosis: &Diagnosis) -> Option<Failure> {
        let (resource, needed) =
            (diagnosis.resource?, self.host.peak.peak_bytes.unwrap_or_default());
        let is_the_budget = resource == Resource::Host
            && self.host.limit_bytes.is_some()
            && self.host.limit_bytes == self.enforced
            && self.shortage != Some(Shortage::MachineDrained);
        (self.job.gpu.is_some() && resource != Resource::Gpu && !is_the_budget).then(|| {
            let message = format!(
                "could not simulate: this machine ran out of {resource} with the job at {needed}, \
                 which says nothing about the GPU"
            );
            Failure::new("simulation_memory", message).with_hint(
                "build or load the model straight on the GPU (`with torch.device(\"cuda\")`, \
                 `device_map=\"cuda\"`), where it takes no RAM; or use fewer DataLoader workers, \
                 a lower --max, or a larger machine",
            )
        })
    }

    fn timed_out(&self) -> Failure {
        let seconds = self.job.timeout.unwrap_or_default().as_secs_f64();
        let steps = self.story.furthest().map_or(0, |progress| progress.steps);
        let how_far = match (self.story.silent_ranks(), &self.story.torch) {
            (Some(silent), _) => format!(", with {silent} of its ranks yet to take a step"),
            (None, Some(_)) => format!(", with {steps} steps taken"),
            (None, None) => String::new(),
        };
        let message = format!("the job was still running at its timeout of {seconds} s{how_far}");
        if let Some(stuck) = self.story.roster.stuck() {
            let hint = "check that every rank starts, and can reach MASTER_ADDR";
            return Failure::new("timeout", format!("{message}: {stuck}")).with_hint(hint);
        }
        Failure::new("timeout", message)
            .with_hint("it may be hanging; if it is only slow, raise --timeout")
    }

    fn crashed(&self, code: i32) -> Failure {
        let signal = self.status.and_then(|status| status.signal());
        let how = match signal {
            Some(signal) => format!("was killed by {}", signals::name(signal)),
            None => format!("exited with status {code}"),
        };
        let said = self.story.exception.as_deref().unwrap_or_default();
        let named = self.story.refused.iter().rfind(|(name, _)| said.contains(name.as_str()));
        let is_about_cuda = said.is_empty() || said.to_lowercase().contains("cu");
        if let Some((name, why)) = named.or(self.story.refused.last().filter(|_| is_about_cuda)) {
            return story::unsupported(name, &format!("{why} (the job then {how})"));
        }
        if said.contains("invalid device ordinal") {
            return self.too_few_cards(said);
        }
        let because = if said.is_empty() { String::new() } else { format!(": {said}") };
        let failure = Failure::new("job_failed", format!("the job {how}{because}"));
        match signal {
            None if said.to_lowercase().contains("address already in use") => failure
                .with_hint("another job has its port: choose another, or let `torchrun --standalone` find one"),
            Some(libc::SIGKILL) => failure.with_hint("the kernel counted no out-of-memory kill in it, so something else ended it"),
            Some(libc::SIGSEGV | libc::SIGBUS) if self.used_a_gpu && self.job.gpu.is_some() => failure
                .with_hint("if it runs on a real GPU, set PYTHONFAULTHANDLER=1 to see which library the virtual one doesn't support"),
            _ => failure,
        }
    }

    fn too_few_cards(&self, said: &str) -> Failure {
        let given =
            self.job.gpu.as_ref().map(|cards| format!(", and --gpu gave it {}", cards.count));
        let message = format!(
            "the job has more ranks or devices than there are cards{} ({said})",
            given.unwrap_or_default()
        );
        Failure::new("too_few_cards", message).with_hint(match self.job.gpu {
            Some(_) => "give each rank a card, as in --gpu 8xh100; or let one stand for all, with --ranks N",
            None => "start one rank for each GPU that `memfit status` lists, or try more with --gpu 8xh100",
        })
    }

    fn caveats(&self) -> Vec<Caveat> {
        let mut caveats = Vec::new();
        let mut add = |kind, message: String| caveats.push(Caveat::new(kind, message));
        // Hydra and its like catch every error, only to print it and exit.
        let gave_up = self.ending.is_none() && self.exit_code() != 0;
        let went_on = |oom: &&Oom| !oom.is_uncaught && (oom.steps_followed || !gave_up);
        if let Some(oom) = self.story.oom.as_ref().filter(went_on) {
            let place = oom.line.as_ref().map(|line| format!(" at {line}")).unwrap_or_default();
            let message = format!(
                "The script caught its own out-of-memory error{place}. Whatever it does next, it \
                 has not fitted as it was given."
            );
            add("caught_oom", message);
        }
        if let Some((given, budget)) = self.limit_out_of_reach() {
            let message = format!(
                "This machine can't spare the {given} of --limit, so the budget was {budget}."
            );
            add("limit_lowered", message);
        }
        let is_the_question = self.job.gpu.is_none() || self.job.limit.is_some();
        if self.host.peak.method == Method::Estimate && is_the_question {
            let message = "RAM is an estimate from samples of each process, since memfit has no \
                           cgroup of its own here.";
            add("ram_estimate", message.to_owned());
        }
        if let Some(card) = self.job.gpu.as_ref().map(|cards| &cards.card)
            && let Some(model) = &card.borrowed_from
        {
            let message =
                format!("{} has no measured overhead, so {model}'s stands in.", card.name);
            add("borrowed_overhead", message);
        }
        if let Some(ranks) = self.job.ranks {
            let message = format!(
                "Rank 0 stood for {ranks} ranks. This can't see ranks that differ from it, such as \
                 uneven pipeline stages, experts or batches."
            );
            add("emulated_ranks", message);
        }
        for (name, reason) in &self.story.refused {
            add("unsupported_call", format!("The virtual GPU refused {name}: {reason}"));
        }
        caveats
    }
}

/// Why this PyTorch can't run on the virtual GPU.
pub(super) fn cannot_simulate(torch: &Torch) -> Option<Failure> {
    if !torch.has_cuda {
        let message =
            format!("could not simulate: PyTorch {} is built without CUDA", torch.version);
        let hint =
            "install its CUDA build, which needs no GPU or driver: `pip install torch` on Linux";
        return Some(Failure::new("cpu_only_torch", message).with_hint(hint));
    }
    (!torch.preloaded).then(|| {
        Failure::new("no_preload", "could not simulate: the virtual GPU wasn't loaded into the job")
            .with_hint(
                "it is preloaded, so the job must pass LD_PRELOAD and MEMFIT_VGPU on to its Python",
            )
    })
}

fn gpu_unused() -> Failure {
    Failure::new(
        "gpu_unused",
        "the job never used the GPU, so nothing is known about whether it fits",
    )
    .with_hint("check that it moves its model to \"cuda\", and that it passes LD_PRELOAD on")
}

pub(super) fn no_agent() -> Failure {
    let message = "the job runs PyTorch without memfit's agent, which counts its steps and \
                   follows its memory, so it was ended";
    Failure::new("no_agent", message)
        .with_hint("the agent arrives on PYTHONPATH, so leave off python's -I, -E and -S")
}

pub(super) fn left_behind(processes: &[Process], fate: &str) -> Caveat {
    let names: Vec<_> = processes.iter().take(5).map(|p| format!("{} {}", p.name, p.pid)).collect();
    let message = format!(
        "Some processes outlived the command and {fate} ({}). What they would use later isn't counted.",
        names.join(", ")
    );
    Caveat::new("outlived", message)
}
