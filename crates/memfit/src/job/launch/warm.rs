//! Warm starts: a Python that has imported a job's libraries, and forks its trials. The agent's
//! `warm` package is the other end.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{CString, OsString},
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind, Write},
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, net::UnixStream},
    },
    path::Path,
    process::{Command, Stdio},
    sync::Mutex,
    time::{Duration, Instant},
};

use memfit_protocol::{
    agent::Dependency,
    warm::{Readiness, Reply, Request, STAND_IN_SIZE},
};

use super::{command, keeper::Keeper, output::Tail};
use crate::{
    gpu::Cards,
    host,
    job::{
        Job, RealFiles, Signals,
        dry::Disk,
        spec::{self, Tracing},
        workspace::Workspace,
    },
};

/// Programs that only set Python up and run it once.
const WRAPPERS: [&str; 4] = ["env", "pixi", "poetry", "uv"];
const LAUNCHERS: [&str; 3] = ["accelerate.", "deepspeed", "torch.distributed."];
/// A running Python has read these already, and the server's stay valid.
const SEARCH_PATHS: [&str; 3] = ["LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH"];

/// A command, cut where Python's own options end.
#[derive(Debug, PartialEq)]
struct Invocation<'a> {
    python: Vec<&'a str>,
    script: Vec<&'a str>,
}

impl<'a> Invocation<'a> {
    fn of(command: &'a [OsString]) -> Result<Self, String> {
        let words: Option<Vec<&str>> = command.iter().map(|word| word.to_str()).collect();
        let mut python = words.ok_or("the command isn't valid UTF-8")?;
        let name = |word: &'a str| Path::new(word).file_name().and_then(|name| name.to_str());
        let is_python = |word: &&'a str| {
            let version = name(word).and_then(|name| name.strip_prefix("python"));
            version.is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || c == '.'))
        };
        let is_wrapped =
            python.first().and_then(|&w| name(w)).is_some_and(|n| WRAPPERS.contains(&n));
        let start = python.iter().position(is_python).filter(|&at| at == 0 || is_wrapped);
        let mut at = start.ok_or("the command starts with a launcher, or isn't Python")? + 1;
        loop {
            match python[at.min(python.len())..] {
                ["-m", module, ..] if LAUNCHERS.iter().any(|name| module.starts_with(name)) => {
                    return Err(format!("{module} is a launcher"));
                }
                ["-m" | "-c", _, ..] => break,
                ["-W" | "-X", ..] => at += 2,
                ["-u" | "-B" | "-O" | "-OO" | "-P" | "-s", ..] => at += 1,
                [word, ..] if word.starts_with("-W") || word.starts_with("-X") => at += 1,
                [word, ..] if !word.starts_with('-') => break,
                _ => return Err("Python is given no script, or an unusual option".into()),
            }
        }
        let script = python.split_off(at);
        Ok(Self { python, script })
    }
}

/// What a server was started with, and can't change.
#[derive(Clone, PartialEq)]
struct Startup {
    python: Vec<String>,
    variables: Vec<(OsString, OsString)>,
    cards: u32,
    stand_ins: BTreeSet<Dependency>,
    /// These decide which parts of the agent are installed.
    tracing: Tracing,
    has_what_if: bool,
    time: bool,
    /// Whether it runs the script up to its first use of the size.
    has_head_start: bool,
}

pub(crate) struct Server {
    startup: Startup,
    channel: Mutex<BufReader<UnixStream>>,
    /// Ends the server and every trial that it forked, also if memfit is killed.
    _keeper: Keeper,
    disk: Disk,
    workspace: Workspace,
}

fn virtual_python(job: &Job) -> Result<(&Cards, Invocation<'_>), String> {
    let cards = job.gpu.as_ref().filter(|_| job.limit.is_none());
    let cards = cards.ok_or("RAM is being measured, and a fork would distort it")?;
    Ok((cards, Invocation::of(&job.command)?))
}

/// Whether the job is one Python on a virtual GPU, whose RAM isn't in question.
pub(crate) fn is_virtual_python(job: &Job) -> bool {
    virtual_python(job).is_ok()
}

/// Gets a server ready for this job, the one in `slot` if it will do. Otherwise says why the job
/// must start cold. Imports may hold for only one `variant` of the command. For a head start, the
/// job's size is the stand-in.
pub(crate) fn prepare(
    slot: &mut Option<Server>,
    job: &Job,
    variant: &str,
    has_head_start: bool,
    real_files: &RealFiles,
    signals: &mut Signals,
) -> Result<Readiness, String> {
    let (cards, Invocation { python, script }) = virtual_python(job)?;
    let pause_at = has_head_start.then(|| STAND_IN_SIZE.to_string());
    if pause_at.as_ref().is_some_and(|size| python.iter().any(|word| word.contains(size))) {
        return Err("the size is set before Python starts".into());
    }
    let startup = Startup {
        python: owned(&python),
        variables: job.variables.clone(),
        cards: cards.count,
        stand_ins: job.stand_ins.given.clone(),
        tracing: job.tracing,
        has_what_if: job.what_if.is_some(),
        time: job.time,
        has_head_start,
    };
    let card = format!("{} {:?} {}", cards.card.total_bytes.0, job.gpu_limit, cards);
    let request =
        Request::Prepare { words: owned(&script), card, variant: variant.to_owned(), pause_at };
    let (started, floor) = (Instant::now(), host::memory().map(|now| spec::reserve(&now)).ok());
    let mut give_up = || {
        signals.interrupt().is_some()
            || job.timeout.is_some_and(|timeout| started.elapsed() > timeout)
            || host::memory().is_ok_and(|now| Some(now.available_bytes) < floor)
    };
    loop {
        let server = match slot.take().filter(|server| server.startup == startup) {
            Some(server) => server,
            None => Server::start(job, startup.clone(), real_files)
                .map_err(|error| error.to_string())?,
        };
        match server.ask(&request, &mut give_up) {
            Ok(Reply::Ready(_)) if server.disk.has_read_settings() => {
                return Err("a library reads a file that --set edits, on import".into());
            }
            Ok(Reply::Ready(readiness)) => {
                *slot = Some(server);
                return Ok(readiness);
            }
            Ok(Reply::Renew) => {}
            Ok(Reply::Cold(reason)) => return Err(reason),
            _ if has_head_start => {
                return Err(
                    "it couldn't be paused, as when a worker or a parser of its own reads the size"
                        .into(),
                );
            }
            _ => return Err("Python didn't get through the job's imports".into()),
        }
    }
}

impl Server {
    fn start(job: &Job, startup: Startup, real_files: &RealFiles) -> io::Result<Self> {
        let words = startup.python.iter().map(String::as_str).chain(["-m", "_memfit_agent.warm"]);
        let job = Job { command: words.map(OsString::from).collect(), batch: None, ..job.clone() };
        let workspace = Workspace::create(None).map_err(io::Error::other)?;
        let mut disk = Disk::for_server(&job, real_files, &workspace, startup.has_head_start)
            .map_err(io::Error::other)?;
        let mut command = command::build(&job, None, &workspace, Some(&disk), BTreeMap::new())
            .map_err(io::Error::other)?;
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(Duration::from_millis(50)))?;
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        let keeper = Keeper::spawn(command, true, None, workspace.path(), disk.confine())?;
        disk.started(keeper.pid());
        let channel = Mutex::new(BufReader::new(ours));
        Ok(Self { startup, channel, _keeper: keeper, disk, workspace })
    }

    fn ask(&self, request: &Request, give_up: &mut dyn FnMut() -> bool) -> io::Result<Reply> {
        let mut channel = self.channel.lock().map_err(|_| ErrorKind::BrokenPipe)?;
        channel.get_mut().write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
        let mut line = Vec::new();
        while let Err(error) = channel.read_until(b'\n', &mut line) {
            if error.kind() != ErrorKind::WouldBlock || give_up() {
                return Err(error);
            }
        }
        Ok(serde_json::from_slice(&line)?)
    }

    /// A folder that lasts as long as the server, for its trials' own.
    pub(in crate::job) fn folder(&self) -> &Path {
        self.workspace.path()
    }

    /// How long ago the trial whose imports it is learning made its last.
    pub fn time_since_import(&self) -> Option<Duration> {
        self.workspace.scratch().join("imports").metadata().ok()?.modified().ok()?.elapsed().ok()
    }

    pub(in crate::job) fn disk(&self) -> &Disk {
        &self.disk
    }

    /// Starts the job as a fork, with the variables that were set on `command`.
    pub(super) fn fork(
        &self,
        job: &Job,
        command: &Command,
        workspace: &Workspace,
    ) -> io::Result<(Keeper, Tail)> {
        let script = Invocation::of(&job.command).map_err(io::Error::other)?.script;
        let set = command.get_envs().filter_map(|(name, value)| Some((name.to_str()?, value?)));
        let variables = set
            .filter(|(name, _)| !SEARCH_PATHS.contains(name))
            .map(|(name, value)| (name.to_owned(), value.to_string_lossy().into()))
            .collect();
        let paths = ["output", "reports"].map(|name| workspace.path().join(name));
        let ((output, _writer), (reports, _other)) =
            (named_pipe(&paths[0])?, named_pipe(&paths[1])?);
        let [output_path, reports_path] = paths;
        let request = Request::Fork {
            words: owned(&script),
            variables,
            output: output_path,
            reports: reports_path,
        };
        let deadline = Instant::now() + Duration::from_secs(30);
        match self.ask(&request, &mut || Instant::now() > deadline)? {
            Reply::Keeper(pid) => Ok((Keeper::adopt(pid, reports), Tail::follow(output))),
            _ => Err(ErrorKind::InvalidData.into()),
        }
    }
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

/// Makes a pipe for the server to open, and gives its reading end. The other keeps that from
/// reading as ended until the server has.
fn named_pipe(path: &Path) -> io::Result<(File, File)> {
    let c_path = CString::new(path.as_os_str().as_bytes())?;
    // rustix has no call for this on macOS.
    // SAFETY: the path is a C string.
    if unsafe { libc::mkfifo(c_path.as_ptr(), 0o600) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let writer = File::options().read(true).write(true).open(path)?;
    Ok((File::open(path)?, writer))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn script_of(command: &str) -> Option<String> {
        let words: Vec<OsString> = command.split(' ').map(OsString::from).collect();
        Invocation::of(&words).ok().map(|invocation| invocation.script.join(" "))
    }

    #[test]
    fn a_command_is_cut_where_pythons_options_end() {
        for (command, script) in [
            ("python a.py -u", "a.py -u"),
            ("/opt/bin/python3.11 -u -X dev -Wignore -m pkg.train 1", "-m pkg.train 1"),
            ("uv run python -c pass", "-c pass"),
        ] {
            assert_eq!(script_of(command).as_deref(), Some(script));
        }
        let cold =
            ["torchrun a.py", "srun python a.py", "python -I a.py", "python -X", "python -c"];
        assert!(cold.iter().all(|command| script_of(command).is_none()));
        assert_eq!(script_of("python -m torch.distributed.run a.py"), None);
    }
}
