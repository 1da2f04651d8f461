//! Runs trials as real processes: warm where that is safe, and side by side where there is room.

use std::{
    collections::HashMap,
    num::NonZero,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use memfit_protocol::{
    FailureKind,
    warm::{Readiness, STAND_IN_SIZE},
};

use super::{
    Progress,
    caveats::SAME_BUDGET,
    executor::Executor,
    head_start::{self, First, HeadStarts},
};
use crate::{
    Bytes, Result, host,
    job::{self, Job, RealFiles, Signals, StandIns, retry, warm},
    model::{Entry, Run},
};

const RETURN_TIME: Duration = Duration::from_secs(2);

/// Where in the script a trial begins.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    FromTheTop,
    /// From the top too, while a second server tries to pause the script.
    BesideAPause,
    Paused,
}

pub(super) struct Processes<'a> {
    signals: &'a mut Signals,
    /// Kept from one search to the next.
    server: Option<warm::Server>,
    head_starts: HeadStarts,
    pub real_files: RealFiles,
    /// What each variant has turned out to need, on each generation of card. Scripts choose by that.
    stand_ins: HashMap<(String, Option<u32>), StandIns>,
    /// Why this search's trials start cold, if they do.
    cold_reason: Option<String>,
    /// The reason, if it holds whatever the job is.
    must_start_cold: Option<&'static str>,
    /// The most RAM that one of its trials has needed.
    trial_ram: Bytes,
    /// Trials have failed side by side, perhaps over a port or a file.
    have_clashed: bool,
    /// The RAM, and the memory on each real GPU, that was free before the last trial.
    free_before: Vec<Bytes>,
}

impl Executor for Processes<'_> {
    fn begin_search(&mut self, why_cold: Option<&'static str>) {
        (self.must_start_cold, self.cold_reason) = (why_cold, why_cold.map(str::to_owned));
        (self.trial_ram, self.have_clashed) = (Bytes::ZERO, false);
    }

    fn run(
        &mut self,
        sizes: &[u64],
        variant: &str,
        job_at: &dyn Fn(u64) -> Job,
        observe: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Vec<(u64, Run)>> {
        let key = (variant.to_owned(), job_at(sizes[0]).gpu.map(|cards| cards.card.capability.0));
        let given = self.stand_ins.get(&key).cloned().unwrap_or_default();
        let job_with =
            |stand_ins: &StandIns, batch| Job { stand_ins: stand_ins.clone(), ..job_at(batch) };
        let runs =
            self.run_apart_if_need_be(sizes, variant, &|batch| job_with(&given, batch), observe)?;
        // A trial that fails has run alone.
        let [(batch, first)] = match <[_; 1]>::try_from(runs) {
            Ok(alone) => alone,
            Err(runs) => return Ok(runs),
        };
        let (run, needed) = retry::with_stand_ins(&given, first, &mut |stand_ins| {
            if self.signals.interrupt().is_some() {
                return Ok(None);
            }
            self.real_files.take_back_last_run();
            observe(Progress::Entry(&Entry::Retry { reason: stand_ins.announcement() }));
            // What kept its trials from starting warm, or side by side, may have been that lack.
            self.begin_search(self.must_start_cold);
            let job_at = |batch| job_with(stand_ins, batch);
            Ok(self
                .run_apart_if_need_be(&[batch], variant, &job_at, observe)?
                .pop()
                .map(|(_, run)| run))
        })?;
        self.stand_ins.insert(key, needed);
        Ok(vec![(batch, run)])
    }

    fn interrupt(&mut self) -> Option<i32> {
        self.signals.interrupt()
    }

    fn cold_reason(&self) -> Option<String> {
        self.cold_reason.clone()
    }
}

impl<'a> Processes<'a> {
    pub fn new(signals: &'a mut Signals) -> Self {
        Self {
            signals,
            server: None,
            head_starts: HeadStarts::default(),
            real_files: RealFiles::default(),
            stand_ins: HashMap::new(),
            must_start_cold: None,
            cold_reason: None,
            trial_ram: Bytes::ZERO,
            have_clashed: false,
            free_before: Vec::new(),
        }
    }

    /// Trials that fail side by side are run again alone, one with a head start is run again
    /// without, and one that is stale is run again cold.
    fn run_apart_if_need_be(
        &mut self,
        sizes: &[u64],
        variant: &str,
        job_at: &dyn Fn(u64) -> Job,
        observe: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Vec<(u64, Run)>> {
        loop {
            let Some((start, width)) = self.choose_start(sizes, variant, job_at, observe) else {
                return Ok(Vec::new());
            };
            let (sizes, has_head_start) =
                (&sizes[..width.min(sizes.len())], start == Start::Paused);
            let mut runs = match start {
                Start::BesideAPause => {
                    observe(Progress::Trial(sizes[0]));
                    let (job, paused) = (&job_at(sizes[0]), &job_at(STAND_IN_SIZE));
                    let first = First { job, paused, variant, real_files: &self.real_files };
                    let Self { head_starts, server, signals, .. } = self;
                    vec![(sizes[0], head_starts.run_first(&first, server, signals, observe)?)]
                }
                Start::FromTheTop | Start::Paused => self.run_together(sizes, job_at, observe)?,
            };
            for (_, run) in &mut runs {
                self.trial_ram = self.trial_ram.max(run.host.peak.peak_bytes.unwrap_or_default());
                if has_head_start {
                    self.head_starts.add_unseen_ram(variant, run);
                }
            }
            let failure = runs.iter().find_map(|(_, run)| run.failure.clone());
            match failure.filter(|_| self.signals.interrupt().is_none()) {
                Some(failure) if has_head_start => {
                    self.head_starts.give_up(variant);
                    observe(Progress::NoHeadStart(&format!("in a fork, {}", failure.message)));
                }
                Some(failure) if failure.kind == FailureKind::StaleWarmStart => {
                    self.go_cold(failure.message, observe)
                }
                Some(_) if sizes.len() > 1 => self.have_clashed = true,
                _ => return Ok(runs),
            }
            runs.retain(|(_, run)| run.failure.is_none());
            if !runs.is_empty() {
                return Ok(runs);
            }
        }
    }

    /// Gets the server ready, and says how many trials can run at once. `None` if interrupted.
    fn choose_start(
        &mut self,
        sizes: &[u64],
        variant: &str,
        job_at: &dyn Fn(u64) -> Job,
        observe: &mut dyn FnMut(Progress<'_>),
    ) -> Option<(Start, usize)> {
        let (first, paused) = (job_at(sizes[0]), job_at(STAND_IN_SIZE));
        if first.gpu.is_none() {
            self.wait_for_memory_to_return();
        }
        let suits = sizes.iter().all(|&size| head_start::suits(&paused, &job_at(size), size));
        if suits && self.cold_reason.is_none() && self.head_starts.works_for(variant) {
            match self.warm_up(&paused, variant, true) {
                Ok(width) => {
                    return self.signals.interrupt().is_none().then_some((Start::Paused, width));
                }
                Err(reason) => {
                    self.head_starts.give_up(variant);
                    observe(Progress::NoHeadStart(&reason));
                }
            }
        }
        let width = self.warm_up(&first, variant, false);
        if self.signals.interrupt().is_some() {
            return None;
        }
        let width = width.unwrap_or_else(|reason| {
            self.go_cold(reason, observe);
            self.width(&first)
        });
        Some(match suits && self.cold_reason.is_none() && self.head_starts.is_untried(variant) {
            true => (Start::BesideAPause, 1),
            false => (Start::FromTheTop, width),
        })
    }

    /// A trial's memory can come back a moment after it has ended, and the next one's budget is
    /// what is free when it starts.
    fn wait_for_memory_to_return(&mut self) {
        let deadline = Instant::now() + RETURN_TIME;
        while let Ok(now) = crate::status() {
            let gpus = now.gpus.iter().filter_map(|gpu| gpu.free_bytes);
            let free: Vec<Bytes> = [now.host.available_bytes].into_iter().chain(gpus).collect();
            let is_back = |(now, before): (&Bytes, &Bytes)| *now >= before.scaled(SAME_BUDGET);
            if free.iter().zip(&self.free_before).all(is_back) || Instant::now() > deadline {
                self.free_before = free;
                return;
            }
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// Says how many trials can run at once, or why they can't be warm.
    fn warm_up(
        &mut self,
        job: &Job,
        variant: &str,
        has_head_start: bool,
    ) -> std::result::Result<usize, String> {
        let Self { server, real_files, signals, .. } = self;
        let is_for_one = self.cold_reason.is_none()
            && warm::prepare(server, job, variant, has_head_start, real_files, signals)?
                == Readiness::ForOne;
        Ok(if is_for_one { 1 } else { self.width(job) })
    }

    /// How many trials the machine has room for at once.
    fn width(&self, job: &Job) -> usize {
        // A launcher's ranks would fill the cores by themselves, and contend for its port.
        if self.have_clashed || self.trial_ram == Bytes::ZERO || !warm::is_virtual_python(job) {
            return 1;
        }
        let spare = host::memory().map(|now| job::spare_ram(&now)).unwrap_or_default();
        // A larger batch needs more RAM too. The trial that fails ends early, freeing a core.
        let by_ram = spare.share_of(self.trial_ram.scaled(2.0)) as usize;
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        by_ram.clamp(1, if cores > 1 { cores + 1 } else { 1 })
    }

    fn go_cold(&mut self, reason: String, observe: &mut dyn FnMut(Progress<'_>)) {
        observe(Progress::Cold(&reason));
        (self.server, self.cold_reason) = (None, Some(reason));
    }

    fn run_together(
        &mut self,
        sizes: &[u64],
        job_at: &dyn Fn(u64) -> Job,
        observe: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Vec<(u64, Run)>> {
        let Self { signals, real_files, .. } = self;
        let real_files = &*real_files;
        let server = self.server.as_ref().filter(|_| self.cold_reason.is_none());
        let is_cancelled = Arc::new(AtomicBool::new(false));
        let runs: Vec<Run> = thread::scope(|scope| {
            let start = |&batch: &u64| {
                let (job, is_cancelled) = (job_at(batch), Arc::clone(&is_cancelled));
                let mut signals = Signals::polling(move || is_cancelled.load(Ordering::Relaxed));
                scope.spawn(move || job.run_from(server, real_files, &mut signals, &mut |_| {}))
            };
            let others: Vec<_> = sizes[1..].iter().map(start).collect();
            observe(Progress::Trial(sizes[0]));
            let first = job_at(sizes[0]).run_from(server, real_files, signals, &mut |entry| {
                observe(Progress::Entry(entry))
            });
            while !others.iter().all(|other| other.is_finished()) {
                is_cancelled.store(signals.interrupt().is_some(), Ordering::Relaxed);
                thread::sleep(Duration::from_millis(5));
            }
            let others = others.into_iter().filter_map(|other| other.join().ok());
            [first].into_iter().chain(others).collect::<Result<_>>()
        })?;
        Ok(sizes.iter().copied().zip(runs).collect())
    }
}
