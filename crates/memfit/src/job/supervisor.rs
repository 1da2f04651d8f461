//! The loop that watches a job from its start until its last process has gone.

use std::{
    collections::HashSet,
    process::ExitStatus,
    time::{Duration, Instant},
};

use super::{
    Ending, HostUse, Job, Mode, RealFiles, Run, ShmUse, Signals,
    dry::Disk,
    events::{Events, What},
    gpus::Gpus,
    keeper::{self, Keeper, News},
    launch::launch,
    output::Output,
    signals::asks_to_stop,
    story::Story,
    timeline::Timeline,
    verdict::{self, Evidence, Shortage},
    warm::Server,
    workspace::Workspace,
};
use crate::{
    Bytes, Caveat, FORMAT, Result,
    host::{self, Meter, Plan, Process, Space},
    ration::{Every, Ration, cpu_time_of},
    record::{Entry, Start},
};

const SAMPLE_PERIOD: Duration = Duration::from_millis(10);
/// A large tree is sampled less often, to keep the cost to this share of a core.
const SAMPLING_SHARE: f64 = 0.012;
const LONGEST_PERIOD: Duration = Duration::from_millis(100);
/// How long the job's other processes get to end by themselves, after its first has.
const LINGER: Duration = Duration::from_secs(2);
/// How long they then get between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);

pub(super) fn supervise(
    job: &Job,
    server: Option<&Server>,
    real_files: &RealFiles,
    signals: &mut Signals,
    observe: &mut dyn FnMut(&Entry),
) -> Result<Run> {
    let memory = host::memory()?;
    let given = job.limit.map(|limit| job.share(limit.of(memory.total_bytes)));
    // Copies of a virtual job would run elsewhere, so they don't divide this machine's RAM.
    let spare = super::spare_ram(&memory);
    let spare = if job.gpu.is_some() { spare } else { job.share(spare) };
    let enforced = given.into_iter().chain(job.is_dry().then_some(spare)).min();
    let budget = if job.gpu.is_some() { given } else { enforced };

    let workspace = Workspace::create(server.map(Server::folder))?;
    let events = Events::open(&workspace.events())?;
    let gpus = Gpus::new(job)?;
    let mut meter = host::meter(Plan { limit: enforced, is_fork: server.is_some() });
    meter.cgroup().into_iter().for_each(|cgroup| workspace.leftovers().note("cgroup", cgroup));
    let disk =
        job.is_dry().then(|| Disk::for_job(job, real_files, &workspace, server.map(Server::disk)));
    let (mut disk, shm_at_start) = (disk.transpose()?, host::shm());
    let (keeper, mut output) =
        launch(job, server, &workspace, disk.as_mut(), &gpus, meter.cgroup())?;
    meter.watch(keeper.pid());
    observe(&Entry::Start(Start::now(job.words(), budget, memory.total_bytes, gpus.described())));

    let mut watch = Watch {
        job,
        observe,
        keeper,
        meter,
        disk,
        events,
        gpus,
        story: Story::default(),
        timeline: Timeline::new(),
        enforced,
        floor: job.is_dry().then(|| super::reserve(&memory).scaled(0.5)),
        shm_at_start,
        shm_peak: Bytes::ZERO,
        status: None,
        ending: None,
        shortage: None,
        short_rank: None,
        last_round: Vec::new(),
        interrupt: None,
        escalation: None,
        rounds: Every::millis(250),
        round_costs: Ration::new(0.002),
        pressure_checks: Every::millis(50),
        without_agent: HashSet::new(),
    };
    watch.follow(signals);
    Ok(watch.conclude(budget, memory.total_bytes, output.as_deref_mut()))
}

/// What happens next to processes that should have ended.
#[derive(Clone, Copy)]
enum Escalation {
    Terminate,
    Kill,
    LetGo,
}

struct Watch<'a> {
    job: &'a Job,
    observe: &'a mut dyn FnMut(&Entry),
    /// Dropped before `meter`, so that the cgroup is empty when it is removed.
    keeper: Keeper,
    meter: Box<dyn Meter>,
    disk: Option<Disk>,
    events: Events,
    gpus: Gpus,
    story: Story,
    timeline: Timeline,
    enforced: Option<Bytes>,
    /// A dry job is ended when the machine has less than this available.
    floor: Option<Bytes>,
    shm_at_start: Option<Space>,
    shm_peak: Bytes,
    status: Option<ExitStatus>,
    /// Set when memfit, and not the job, decided on the end.
    ending: Option<Ending>,
    shortage: Option<Shortage>,
    /// The rank that was short of RAM.
    short_rank: Option<u32>,
    last_round: Vec<Process>,
    interrupt: Option<i32>,
    escalation: Option<(Instant, Escalation)>,
    rounds: Every,
    round_costs: Ration,
    pressure_checks: Every,
    /// Processes that had PyTorch and no agent at the last round.
    without_agent: HashSet<u32>,
}

impl Watch<'_> {
    fn follow(&mut self, signals: &mut Signals) {
        let mut next_sample = Instant::now() + Duration::from_millis(1);
        let (mut chores, mut cost) = (Every::millis(40), Duration::ZERO);
        loop {
            let patience = next_sample.saturating_duration_since(Instant::now());
            match self.keeper.wait(patience + Duration::from_micros(999)) {
                Some(News::Empty) => break,
                Some(News::Reaped { status, max_resident }) => {
                    self.meter.reaped(max_resident);
                    status.into_iter().for_each(|status| self.first_process_ended(status));
                }
                None => {}
            }
            if Instant::now() < next_sample {
                continue;
            }
            // Each of these is a system call, which a long job needn't pay for at every sample.
            if chores.is_due() || self.job.is_dry() {
                signals.take().into_iter().for_each(|signal| self.signalled(signal));
                self.read_events();
                ((), cost) = cpu_time_of(|| self.sample());
            } else {
                self.sample();
            }
            self.round_if_due();
            self.guard();
            if !self.escalate() {
                break;
            }
            // Jitter keeps the samples from locking on to a periodic job.
            let jitter = 0.9 + f64::from(cost.subsec_nanos() % 200) / 1000.0;
            let period = cost.div_f64(SAMPLING_SHARE).clamp(SAMPLE_PERIOD, self.longest_period());
            next_sample = Instant::now() + period.mul_f64(jitter);
        }
        self.interrupt = self.interrupt.or(signals.take().into_iter().find(|&s| asks_to_stop(s)));
        self.read_events();
        self.sample();
        self.find_shortage();
        self.record_sample(true);
    }

    /// A watchdog that looks away for long lets a job run far past its budget.
    fn longest_period(&self) -> Duration {
        if self.enforced.is_some() { LONGEST_PERIOD / 2 } else { LONGEST_PERIOD }
    }

    fn first_process_ended(&mut self, status: ExitStatus) {
        self.status = Some(status);
        let may_stay = status.success() && !self.job.is_dry() && self.interrupt.is_none();
        let next = if may_stay { Escalation::LetGo } else { Escalation::Terminate };
        if self.ending.is_none() {
            self.escalation = Some((Instant::now() + LINGER, next));
        }
    }

    fn signalled(&mut self, signal: i32) {
        if asks_to_stop(signal) {
            self.interrupt.get_or_insert(signal);
        }
        if self.job.mode != Mode::Trial && self.status.is_none() {
            self.keeper.forward(signal);
        } else if asks_to_stop(signal) {
            self.end(Ending::Interrupt);
        }
    }

    fn read_events(&mut self) {
        while let Some(event) = self.events.next() {
            self.take_in(event.pid, event.what);
        }
    }

    fn sample(&mut self) {
        let usage = self.meter.sample();
        if self.timeline.add(usage) {
            if let Some((start, now)) = self.shm_at_start.zip(host::shm()) {
                // Others write there too, but the job's part can't be more than it holds.
                self.shm_peak =
                    self.shm_peak.max((now.used_bytes - start.used_bytes).min(usage.need));
            }
            self.record_sample(false);
        }
    }

    fn round_if_due(&mut self) {
        if self.rounds.is_due() && (self.round_costs.allows() || self.job.is_dry()) {
            let ((), cost) = cpu_time_of(|| self.round(false));
            self.round_costs.spend(cost);
        }
    }

    fn record_sample(&mut self, is_last: bool) {
        if let Some(entry) = self.timeline.entry(self.gpus.sample(), is_last) {
            (self.observe)(&entry);
        }
    }

    fn take_in(&mut self, pid: u32, what: What) {
        let seconds = self.timeline.seconds();
        match what {
            What::Gpu(allocator) => self.gpus.allocator(pid, allocator),
            What::VgpuMemory { card, used_bytes, process_bytes } => {
                self.gpus.virtual_memory(pid, card, used_bytes, process_bytes);
            }
            What::Label { text, rank } => (self.observe)(&Entry::Label { seconds, text, rank }),
            other => {
                let before = self.story.furthest().map_or(0, |progress| progress.steps);
                self.story.take_in(pid, other);
                if let Some(now) = self.story.furthest().filter(|now| now.steps > before) {
                    (self.observe)(&Entry::Step { seconds, step: now.steps });
                }
            }
        }
    }

    /// The slower look at each process and each real GPU.
    fn round(&mut self, settled: bool) {
        let live = self.meter.processes();
        self.timeline.note(&live);
        let pids: Vec<u32> = live.iter().map(|process| process.pid).collect();
        if self.gpus.has_real_ones() {
            self.gpus.poll(&pids, settled);
        }
        if self.job.is_dry() || self.job.steps.is_some() {
            self.look_for_torch_without_agent(&live);
        }
        // A process that was killed since the last round is in that round's list alone.
        self.find_shortage();
        self.last_round = live;
    }

    /// Such a process would train to its end, and never count a step. Importing PyTorch takes
    /// long enough to catch it first. It must be seen twice, since a new fork has yet to say hello.
    fn look_for_torch_without_agent(&mut self, live: &[Process]) {
        // A memfit inside the job does this for its own jobs, which say hello to it alone.
        if live.iter().any(|process| process.name.as_bytes() == keeper::NAME.to_bytes()) {
            return self.without_agent.clear();
        }
        let unknown = live.iter().map(|p| p.pid).filter(|pid| !self.story.roster.has_agent(*pid));
        let found: HashSet<u32> =
            unknown.filter(|&pid| host::has_loaded(pid, "libtorch_python")).collect();
        if !found.is_disjoint(&self.without_agent) {
            self.story.fatal.get_or_insert_with(verdict::no_agent);
        }
        self.without_agent = found;
    }

    fn find_shortage(&mut self) {
        if self.shortage.is_some() {
            return;
        }
        let peak = self.meter.peak();
        let is_watchdog = self.meter.cgroup().is_none();
        self.shortage = if self.meter.oom_killed() {
            Some(Shortage::Killed)
        } else {
            (is_watchdog && self.enforced.is_some() && peak.peak_bytes > self.enforced)
                .then_some(Shortage::OverBudget)
        };
        if self.shortage.is_some() {
            self.short_rank = self.story.roster.to_blame(&self.last_round, &self.meter.processes());
        }
    }

    /// Ends the job if there is a reason to.
    fn guard(&mut self) {
        if self.ending.is_some() {
            return;
        }
        let is_due = self.pressure_checks.is_due();
        if is_due || self.meter.cgroup().is_none() {
            self.find_shortage();
        }
        let is_drained = |floor| host::memory().is_ok_and(|now| now.available_bytes < floor);
        if is_due && self.floor.is_some_and(is_drained) {
            self.shortage.get_or_insert(Shortage::MachineDrained);
        }
        let is_trial = self.job.mode == Mode::Trial;
        // An attached job outlives a kill of its worker, as it would without memfit.
        let must_stop = self.shortage.is_some_and(|s| s != Shortage::Killed || self.job.is_dry())
            || (is_trial && self.story.has_run_out())
            || (is_due && self.gpus.needs_guarding() && self.gpus.over_budget().is_some());
        if self.job.gpu.is_some() && self.story.fatal.is_none() {
            self.story.fatal = self.story.torch.as_ref().and_then(verdict::cannot_simulate);
        }
        if self.story.fatal.is_none() {
            self.story.fatal = self.disk.as_ref().and_then(Disk::reason_to_stop);
        }
        let is_late = |timeout: Duration| self.timeline.seconds() > timeout.as_secs_f64();
        if must_stop || self.story.fatal.is_some() {
            self.end(Ending::Guard);
        } else if self.story.is_done(&self.last_round, Instant::now()) {
            self.story.doubt_laggards();
            self.round(true);
            self.end(Ending::Steps);
        } else if self.status.is_none() && self.job.timeout.is_some_and(is_late) {
            self.end(Ending::Timeout);
        }
    }

    fn end(&mut self, ending: Ending) {
        self.ending.get_or_insert(ending);
        // A real job that is out of time may want to save its work.
        let is_gentle = ending == Ending::Timeout && !self.job.is_dry();
        let next = if is_gentle { Escalation::Terminate } else { Escalation::Kill };
        self.escalation = Some((Instant::now(), next));
    }

    /// Takes the next measure against what should have ended. Says whether to keep watching.
    fn escalate(&mut self) -> bool {
        let Some((_, measure)) = self.escalation.take_if(|(when, _)| *when <= Instant::now())
        else {
            return true;
        };
        if matches!(measure, Escalation::Kill) {
            self.keeper.kill_all();
        }
        let live = self.meter.processes();
        let send = |signal| live.iter().for_each(|process| keeper::signal(process.pid, signal));
        match measure {
            Escalation::Kill => {
                send(libc::SIGKILL);
                // A process can fork between being listed and being killed.
                self.escalation = Some((Instant::now() + SAMPLE_PERIOD, Escalation::Kill));
            }
            Escalation::LetGo if self.shortage.is_none() => {
                self.story.doubt(verdict::left_behind(&live, "were left running"));
                self.keeper.let_go();
                return false;
            }
            Escalation::Terminate | Escalation::LetGo => {
                if self.status.is_some_and(|status| status.success()) {
                    self.story.doubt(verdict::left_behind(&live, "were ended"));
                }
                send(libc::SIGTERM);
                let grace = if self.job.mode == Mode::Trial { GRACE / 10 } else { GRACE };
                self.escalation = Some((Instant::now() + grace, Escalation::Kill));
            }
        }
        true
    }

    fn conclude(
        mut self,
        budget: Option<Bytes>,
        machine_total: Bytes,
        source: Option<&mut (dyn Output + 'static)>,
    ) -> Run {
        let output_is_shared = source.as_ref().is_some_and(|source| source.is_shared());
        let output = source.map(Output::finish).unwrap_or_default();
        let host = HostUse { peak: self.meter.peak(), limit_bytes: budget };
        let shm = self.shm_at_start.map(|start| ShmUse {
            peak_bytes: self.shm_peak,
            capacity_bytes: self.job.share(start.available_bytes),
        });
        let verdict = verdict::judge(&Evidence {
            job: self.job,
            status: self.status,
            ending: self.ending,
            interrupt: self.interrupt,
            shortage: self.shortage,
            short_rank: self.short_rank,
            host,
            enforced: self.enforced,
            machine_total,
            shm,
            gpu_over_budget: self.gpus.over_budget(),
            used_a_gpu: self.gpus.was_used(),
            story: &self.story,
            output: &output,
            output_is_shared,
        });
        let mut caveats: Vec<Caveat> = verdict.caveats;
        caveats.extend(self.story.caveats.iter().cloned());
        caveats.extend(self.gpus.caveats());
        let progress = self.story.torch.as_ref().map(|_| self.story.furthest().unwrap_or_default());
        // Figures for a card that the job never reached would read as "fits".
        let gpus = if self.gpus.was_used() { self.gpus.uses() } else { Vec::new() };
        let mut run = Run {
            format: FORMAT,
            command: self.job.words(),
            outcome: verdict.outcome,
            ended_by: verdict.ended_by,
            exit_code: verdict.exit_code,
            seconds: self.timeline.seconds(),
            steps: progress.map(|progress| progress.steps),
            batches: progress.and_then(|progress| progress.batches),
            evaluated: progress.and_then(|progress| progress.evaluated),
            ranks: self.job.ranks.or(self.story.world_size),
            rank_processes: self.story.rank_processes(&self.timeline.largest()),
            host,
            shm,
            gpus,
            processes: self.timeline.largest(),
            breakdowns: Vec::new(),
            growth: Vec::new(),
            files: None,
            caveats,
            diagnosis: verdict.diagnosis,
            failure: verdict.failure,
            output,
            trace: self.story.trace.take(),
        };
        self.story.breakdowns.complete(&mut run, &self.gpus);
        self.disk.take().into_iter().for_each(|disk| disk.finish(&mut run));
        (self.observe)(&Entry::End { result: Box::new(run.clone()) });
        run
    }
}
