//! What a job's events add up to.

use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};

use super::{
    Failure, RankProcess,
    breakdowns::Breakdowns,
    events::{Progress, Torch, Trace, What},
    roster::Roster,
    warm,
};
use crate::{
    Caveat,
    diagnose::{self, Diagnosis},
    host::Process,
};

/// How long a trial may go on after an out-of-memory error, to show whether it caught it.
const CATCHING_TIME: Duration = Duration::from_secs(3);
/// How long after one rank has taken its steps to wait for another that takes none, or has left.
const PATIENCE: Duration = Duration::from_secs(30);
/// A job can have a doubt for each line of its code. This many of one kind make the point.
const MOST_OF_A_KIND: usize = 16;

/// An out-of-memory error inside the job.
pub(super) struct Oom {
    pub diagnosis: Diagnosis,
    /// The user's line that raised it.
    pub line: Option<String>,
    pub is_uncaught: bool,
    pub steps_followed: bool,
    pid: u32,
    when: Instant,
}

#[derive(Default)]
pub(super) struct Story {
    pub roster: Roster,
    pub torch: Option<Torch>,
    progress: BTreeMap<u32, Progress>,
    pub world_size: Option<u32>,
    done: HashSet<u32>,
    first_done: Option<(u32, Instant)>,
    pub oom: Option<Oom>,
    /// The last line of the first exception that nothing caught, and wasn't about memory.
    pub exception: Option<String>,
    pub caveats: Vec<Caveat>,
    /// Calls that the virtual GPU refused with an error code: what, and why.
    pub refused: Vec<(String, String)>,
    /// Why the job must be ended at once.
    pub fatal: Option<Failure>,
    pub breakdowns: Breakdowns,
    pub trace: Option<Trace>,
}

impl Story {
    pub fn take_in(&mut self, pid: u32, what: What) {
        match what {
            What::Hello { rank } => self.roster.add(pid, rank),
            What::Group { rank, world_size, has_joined } => {
                self.roster.joins(pid, rank, world_size, has_joined);
            }
            What::Torch(torch) => self.torch = Some(torch),
            What::Progress(progress) => {
                self.world_size = self.world_size.max(progress.world_size);
                let before = self.progress.insert(pid, progress).unwrap_or_default();
                if let Some(oom) = self.oom.as_mut().filter(|oom| oom.pid == pid) {
                    oom.steps_followed |= progress.steps > before.steps;
                }
            }
            What::Done => {
                self.done.insert(pid);
                self.first_done.get_or_insert((pid, Instant::now()));
            }
            What::Oom { text, line, rank } => self.raised(pid, &text, line, rank, false),
            What::Exception { text, rank } => self.raised(pid, &text, None, rank, true),
            What::Caveat(caveat) => self.doubt(caveat),
            What::Trace(trace) => _ = self.trace.get_or_insert(trace),
            What::Stale { reason } => self.fatal = Some(Failure::new(warm::STALE, reason)),
            What::Breakdown(account) => self.breakdowns.account(pid, account),
            What::Growth { growing } => self.breakdowns.growth(pid, growing),
            What::Fault { part, message } => self.agent_failed(&part, &message),
            What::Unsupported { name, reason, fatal: true } => {
                self.fatal.get_or_insert(unsupported(&name, &reason));
            }
            What::Unsupported { name, reason, .. } => {
                if self.refused.len() < 64 && !self.refused.iter().any(|(known, _)| *known == name)
                {
                    self.refused.push((name, reason));
                }
            }
            What::Gpu(_) | What::VgpuMemory { .. } | What::Label { .. } => {}
        }
    }

    fn raised(
        &mut self,
        pid: u32,
        text: &str,
        line: Option<String>,
        rank: Option<u32>,
        last: bool,
    ) {
        // As a launcher would print it, so that the diagnosis names the rank.
        let prefix = rank.map(|rank| format!("[rank{rank}]: ")).unwrap_or_default();
        let lines: Vec<_> = text.lines().map(|line| format!("{prefix}{line}")).collect();
        let mut diagnosis = diagnose::classify(&lines.join("\n"));
        if !diagnosis.is_oom {
            if last && self.exception.is_none() {
                let named = |line: &&str| !line.starts_with([' ', '\t']) && line.contains(": ");
                let line = text.lines().rev().find(named).or(text.lines().last());
                let who = rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
                self.exception = line.map(|line| who + line);
            }
            return;
        }
        diagnosis.rank = rank.or(diagnosis.rank);
        let when = Instant::now();
        let first = Oom { diagnosis, line, is_uncaught: false, steps_followed: false, pid, when };
        self.oom.get_or_insert(first).is_uncaught |= last;
    }

    /// Without these parts, a job would harm files, change a server or give wrong figures.
    fn agent_failed(&mut self, part: &str, message: &str) {
        let message = format!("memfit's agent failed in its {part} part: {message}");
        if matches!(part, "protect" | "remote" | "values") {
            let hint = "this is a fault in memfit: please report it, with your packages' versions";
            self.fatal.get_or_insert(Failure::new("agent_fault", message).with_hint(hint));
        } else {
            self.doubt(Caveat::new("agent_fault", message));
        }
    }

    pub fn doubt(&mut self, caveat: Caveat) {
        let alike = self.caveats.iter().filter(|known| known.kind == caveat.kind).count();
        if alike < MOST_OF_A_KIND && !self.caveats.contains(&caveat) {
            self.caveats.push(caveat);
        }
    }

    /// The progress of the process that got furthest.
    pub fn furthest(&self) -> Option<Progress> {
        self.progress.values().copied().max_by_key(|progress| progress.steps)
    }

    /// The ranks that have reported from this machine, in order.
    pub fn rank_processes(&self, processes: &[Process]) -> Vec<RankProcess> {
        let known = self.progress.iter().filter_map(|(&pid, progress)| Some((progress.rank?, pid)));
        BTreeMap::from_iter(known)
            .into_iter()
            .map(|(rank, pid)| RankProcess {
                rank,
                pid,
                peak_resident_bytes: processes
                    .iter()
                    .find(|it| it.pid == pid)
                    .map(|it| it.peak_resident_bytes),
            })
            .collect()
    }

    /// The ranks that have yet to take all their steps, with their processes and steps so far.
    /// Under `mp.spawn` no variable says how many ranks there are, and only their joining does.
    fn laggards(&self) -> impl Iterator<Item = (u32, u32, u64)> {
        let stepping = self.progress.iter().filter(|(_, progress)| progress.steps > 0);
        let mut ranks: BTreeMap<u32, u32> =
            stepping.filter_map(|(&pid, progress)| Some((pid, progress.rank?))).collect();
        ranks.extend(self.roster.members().iter().map(|(&rank, &pid)| (pid, rank)));
        let steps = |pid| self.progress.get(&pid).map_or(0, |progress| progress.steps);
        let behind = ranks.into_iter().filter(|(pid, _)| !self.done.contains(pid));
        behind.map(move |(pid, rank)| (rank, pid, steps(pid)))
    }

    /// Whether every rank on this machine has taken its steps, or never will.
    pub fn is_done(&self, live: &[Process], now: Instant) -> bool {
        let Some((first, since)) = self.first_done else { return false };
        let ranks = self.progress.get(&first).and_then(|progress| progress.local_ranks);
        let is_at_work = |pid, steps| steps > 0 && live.iter().any(|process| process.pid == pid);
        let is_waited_for = |(_, pid, steps)| now < since + PATIENCE || is_at_work(pid, steps);
        let stepping = self.progress.values().filter(|progress| progress.steps > 0).count();
        stepping >= ranks.unwrap_or(1) && !self.laggards().any(is_waited_for)
    }

    /// Says which ranks were left behind when the job was ended for having taken its steps.
    pub fn doubt_laggards(&mut self) {
        for (rank, _, steps) in self.laggards().collect::<Vec<_>>() {
            let message =
                format!("Rank {rank} took only {steps} of the steps, so it may need more.");
            self.doubt(Caveat::new("few_steps", message));
        }
    }

    /// The ranks on this machine that have reported no step, when another has.
    pub fn silent_ranks(&self) -> Option<usize> {
        let stepping = self.progress.values().filter(|progress| progress.steps > 0).count();
        let expected = self.furthest()?.local_ranks?;
        (stepping > 0 && stepping < expected).then(|| expected - stepping)
    }

    /// Whether a trial has nothing more to show after an out-of-memory error.
    pub fn has_run_out(&self) -> bool {
        let is_settled = |oom: &Oom| oom.is_uncaught || oom.steps_followed;
        self.oom.as_ref().is_some_and(|oom| is_settled(oom) || oom.when.elapsed() > CATCHING_TIME)
    }
}

pub(super) fn unsupported(name: &str, reason: &str) -> Failure {
    Failure::new("unsupported", format!("could not simulate {name}: {reason}"))
        .with_hint("docs/supported.md lists what the virtual GPU supports")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(story: &mut Story, rank: u32) {
        let progress = Progress { steps: 1, rank: Some(rank), ..Progress::default() };
        story.take_in(10 + rank, What::Progress(progress));
    }

    /// Two ranks that no launcher started, of which the first has taken its steps.
    fn one_ahead() -> Story {
        let mut story = Story::default();
        for rank in 0..2 {
            story.take_in(10 + rank, What::Group { rank, world_size: Some(2), has_joined: true });
        }
        step(&mut story, 0);
        story.take_in(10, What::Done);
        story
    }

    #[test]
    fn a_rank_that_has_joined_is_waited_for_until_it_is_done() {
        let mut story = one_ahead();
        assert!(!story.is_done(&[], Instant::now()));
        step(&mut story, 1);
        let live =
            [Process { pid: 11, name: String::new(), peak_resident_bytes: crate::Bytes::ZERO }];
        assert!(!story.is_done(&live, Instant::now() + PATIENCE));
        story.take_in(11, What::Done);
        assert!(story.is_done(&live, Instant::now()));
    }

    #[test]
    fn a_rank_that_takes_no_step_or_has_left_is_given_up_with_a_caveat() {
        let mut story = one_ahead();
        assert!(story.is_done(&[], Instant::now() + PATIENCE));
        step(&mut story, 1);
        assert!(story.is_done(&[], Instant::now() + PATIENCE));
        story.doubt_laggards();
        assert!(story.caveats[0].message.starts_with("Rank 1 took only 1"));
    }
}
