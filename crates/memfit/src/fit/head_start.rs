//! Lets trials share what a script does before it needs its size, such as preparing its data.
//!
//! If a search's first trial is slow to start, a second server runs the script beside it, and pauses
//! it at that point. A fork from there must then repeat the first trial's result. If it does, later
//! trials are such forks too, until one of them fails.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use memfit_protocol::warm::STAND_IN_SIZE;

use super::Progress;
use crate::{
    Bytes, Result, host,
    job::{self, Job, RealFiles, Signals, warm},
    model::{Entry, Outcome, Run},
};

/// A script that has gone this long without an import, and has yet to use the GPU, is slow to start.
const SLOW: Duration = Duration::from_secs(4);
/// A fork has no threads but one, so a pool that the script used earlier may never answer.
const TIME_TO_HANG: Duration = Duration::from_secs(10);
/// Random data can move the peak a little.
const SAME_PEAK: f64 = 0.01;

/// For each variant that has been tried: `None` if it gets no head start, or else the RAM that its
/// forks don't show.
#[derive(Default)]
pub(super) struct HeadStarts(HashMap<String, Option<Bytes>>);

/// What a variant's first trial needs.
pub(super) struct First<'a> {
    pub job: &'a Job,
    /// The same, with the stand-in for its size.
    pub paused: &'a Job,
    pub variant: &'a str,
    pub real_files: &'a RealFiles,
}

/// Whether `job` is `paused` with this size in the stand-in's place, and no file carries the size.
pub(super) fn suits(paused: &Job, job: &Job, size: u64) -> bool {
    let fill = |word: &String| word.replace(&STAND_IN_SIZE.to_string(), &size.to_string());
    job.settings.is_empty() && paused.words().iter().map(fill).eq(job.words())
}

impl HeadStarts {
    pub fn is_untried(&self, variant: &str) -> bool {
        !self.0.contains_key(variant)
    }

    pub fn works_for(&self, variant: &str) -> bool {
        matches!(self.0.get(variant), Some(Some(_)))
    }

    pub fn give_up(&mut self, variant: &str) {
        self.0.insert(variant.to_owned(), None);
    }

    pub fn add_unseen_ram(&self, variant: &str, run: &mut Run) {
        if let (Some(node), Some(Some(unseen))) = (&mut run.node, self.0.get(variant)) {
            node.ram_bytes += *unseen;
        }
    }

    /// Runs the first trial on `server`, which is replaced if a head start works.
    pub fn run_first(
        &mut self,
        first: &First<'_>,
        server: &mut Option<warm::Server>,
        signals: &mut Signals,
        observe: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Run> {
        self.give_up(first.variant);
        let (run, paused) = run_beside_a_head_start(first, server.as_ref(), signals, observe);
        let run = run?;
        match paused.map(|paused| check(first, paused?, &run, signals)) {
            Some(Ok((paused, unseen_ram))) => {
                self.0.insert(first.variant.to_owned(), Some(unseen_ram));
                *server = Some(paused);
            }
            Some(Err(reason)) if signals.interrupt().is_none() => {
                observe(Progress::NoHeadStart(&reason))
            }
            _ => {}
        }
        Ok(run)
    }
}

/// Gives the server back if a fork from it repeats the first trial. With it comes the RAM
/// that the fork didn't show.
fn check(
    first: &First<'_>,
    paused: warm::Server,
    run: &Run,
    signals: &mut Signals,
) -> std::result::Result<(warm::Server, Bytes), String> {
    let timeout = Some(Duration::from_secs_f64(run.seconds) + TIME_TO_HANG);
    let again = Job { timeout, discard_all: true, ..first.job.clone() };
    let again = again.run_from(Some(&paused), first.real_files, signals, &mut |_| {});
    let again = again.ok().filter(|again| repeats(run, again));
    let again = again.ok_or("a fork from where it first needs its size gave another result")?;
    let ram = |run: &Run| run.node.map_or(Bytes::ZERO, |node| node.ram_bytes);
    Ok((paused, ram(run) - ram(&again)))
}

fn repeats(first: &Run, again: &Run) -> bool {
    let peaks = |run: &Run| {
        let each = run
            .gpus
            .iter()
            .map(|gpu| gpu.peak_allocated_bytes.or(gpu.peak_total_bytes).unwrap_or_default());
        each.map(|peak| peak.0 as f64).collect::<Vec<_>>()
    };
    let (expected, found) = (peaks(first), peaks(again));
    again.outcome == Outcome::Ok
        && expected.len() == found.len()
        && expected.iter().zip(found).all(|(one, other)| (one - other).abs() <= one * SAME_PEAK)
}

/// If the trial was slow to start and passed, this also gives a server whose script is paused, or
/// why there is none.
fn run_beside_a_head_start(
    first: &First<'_>,
    server: Option<&warm::Server>,
    signals: &mut Signals,
    observe: &mut dyn FnMut(Progress<'_>),
) -> (Result<Run>, Option<std::result::Result<warm::Server, String>>) {
    let spare = || host::memory().map(|now| job::spare_ram(&now)).unwrap_or_default();
    // The two hold the same data, and the trial must never run short because of the other.
    let least_spare = spare().scaled(1.0 / 3.0);
    let (started, is_cancelled) = (Instant::now(), Arc::new(AtomicBool::new(false)));
    let prepare = || {
        let is_cancelled = Arc::clone(&is_cancelled);
        let must_stop = move || is_cancelled.load(Ordering::Relaxed) || spare() < least_spare;
        let (mut slot, mut signals) = (None, Signals::polling(must_stop));
        let First { paused, variant, real_files, .. } = *first;
        warm::prepare(&mut slot, paused, variant, true, real_files, &mut signals)
            .map(|_| slot)
            .transpose()
    };
    thread::scope(|scope| {
        let (mut other, mut has_used_gpu) = (None, false);
        let run = first.job.run_from(server, first.real_files, signals, &mut |entry| {
            if let Entry::Sample(sample) = entry {
                has_used_gpu |= !sample.gpus.is_empty();
                let quiet = || server.and_then(warm::Server::time_since_import).unwrap_or(SLOW);
                if other.is_none() && !has_used_gpu && started.elapsed() >= SLOW && quiet() >= SLOW
                {
                    other = Some(scope.spawn(prepare));
                }
            }
            observe(Progress::Entry(entry));
        });
        let has_passed =
            run.as_ref().is_ok_and(|it| it.outcome == Outcome::Ok && !it.gpus.is_empty());
        // It started later, and has its imports to make, so it needs less than the trial took.
        let deadline = Instant::now() + started.elapsed() + TIME_TO_HANG;
        while other.as_ref().is_some_and(|it| !it.is_finished()) {
            let is_late = Instant::now() > deadline;
            is_cancelled
                .store(!has_passed || is_late || signals.interrupt().is_some(), Ordering::Relaxed);
            thread::sleep(Duration::from_millis(5));
        }
        (run, other.and_then(|it| it.join().ok()?).filter(|_| has_passed))
    })
}
