//! Turns a job into a running process: its environment, its streams, and why it may not start.

use std::{
    env,
    ffi::{OsStr, OsString},
    io,
    net::TcpListener,
    path::Path,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use super::{
    Job, Mode, dry,
    gpus::Gpus,
    keeper::Keeper,
    output::{self, Output, Tail},
    warm::Server,
    workspace::Workspace,
};
use crate::{
    Error, ErrorKind, Result,
    gpu::simulate::{self, Machine},
};

pub(super) fn launch(
    job: &Job,
    server: Option<&Server>,
    workspace: &Workspace,
    gpus: &Gpus,
    cgroup: Option<&Path>,
) -> Result<(Keeper, Option<Box<dyn Output>>)> {
    let mut command = command(job, workspace, gpus)?;
    if let Some(server) = server {
        let (keeper, tail) = server.fork(job, &command).map_err(|error| {
            Error::system(format!("can't fork a warm trial: {error}")).with_hint("try --cold")
        })?;
        return Ok((keeper, Some(Box::new(tail))));
    }
    let output = connect(&mut command, job.mode)
        .map_err(|error| Error::system(format!("can't connect the job's output: {error}")))?;
    let keeper = Keeper::spawn(command, job.mode == Mode::Trial, cgroup, workspace.path())
        .map_err(|error| why_it_did_not_start(&job.command[0], &error))?;
    Ok((keeper, output))
}

pub(super) fn command(job: &Job, workspace: &Workspace, gpus: &Gpus) -> Result<Command> {
    let (program, arguments) =
        job.command.split_first().ok_or_else(|| Error::usage("there is no command to run"))?;
    let mut command = Command::new(program);
    command.args(arguments).envs(job.variables.iter().cloned());
    if job.mode == Mode::Trial {
        // So that what a killed job printed isn't lost in its buffers.
        command.env("PYTHONUNBUFFERED", "1");
    }
    if job.mode == Mode::Trial && job.gpu.is_some() && env::var_os("OMP_WAIT_POLICY").is_none() {
        // Side by side, each trial's idle threads would spin on the others' cores.
        command.env("OMP_WAIT_POLICY", "PASSIVE");
    }
    set_environment(&mut command, job, workspace, gpus)?;
    Ok(command)
}

fn connect(command: &mut Command, mode: Mode) -> io::Result<Option<Box<dyn Output>>> {
    if mode != Mode::Trial {
        return output::overhear(command, mode == Mode::AttachedToStderr);
    }
    let (reader, writer) = io::pipe()?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    Ok(Some(Box::new(Tail::follow(reader))))
}

fn set_environment(command: &mut Command, job: &Job, place: &Workspace, gpus: &Gpus) -> Result<()> {
    // A memfit that runs inside another's job keeps that job's protection and its virtual GPU.
    let outer = env::var("MEMFIT_AGENT").ok().and_then(|text| serde_json::from_str(&text).ok());
    let outer: Value = outer.unwrap_or_default();
    let is_dry = job.is_dry() || outer["dry"] == true;
    let mut agent = json!({
        "events": place.events(),
        "scratch": place.scratch(),
        "steps": job.steps,
        "explore_seconds": job.explore.map(|time| time.as_secs_f64()),
        "dry": is_dry,
        "virtual": outer["virtual"] == true,
        "virtual_library": outer["virtual_library"],
        "gpu_limit": gpus.limit_for_agent(),
        "emulated_ranks": job.ranks,
        "trace": job.mode == Mode::Trial && job.gpu.is_some(),
        "breakdown": super::breakdowns::setting(job),
    });
    if is_dry {
        command.envs(dry::environment());
        for (name, value) in super::trackers::switches(&place.scratch()) {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let tools = dry::shell_tools(command.get_program(), place.path())
            .map_err(|error| Error::io("write in", place.path(), &error))?;
        tools.iter().for_each(|folder| prepend(command, "PATH", folder));
    }
    if let Some(cards) = &job.gpu {
        let capacity = super::gpus::virtual_capacity(job, cards)?;
        let library = simulate::find_library(job.gpu_library.as_deref())?;
        let machine = Machine::prepare(
            &library,
            place.path(),
            &place.events(),
            cards,
            capacity,
            job.ranks.is_some(),
        )?;
        for (name, value) in machine.variables() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        machine.search_paths().iter().for_each(|(name, entry)| prepend(command, name, entry));
        (agent["virtual"], agent["virtual_library"]) = (true.into(), json!(machine.library));
    }
    if let Some(ranks) = job.ranks {
        command.envs(rank_zero(ranks, job.gpu.as_ref().map_or(1, |cards| cards.count))?);
    }
    prepend(command, "PYTHONPATH", &place.python_path());
    command.env("MEMFIT_AGENT", agent.to_string());
    Ok(())
}

/// What torchrun would tell the first of so many ranks.
fn rank_zero(ranks: u32, cards: u32) -> Result<Vec<(&'static str, String)>> {
    let port = TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr());
    let port = port.map_err(|error| Error::system(format!("can't find a free port: {error}")))?;
    let zeros = ["RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "TORCHELASTIC_RESTART_COUNT"];
    let mut variables: Vec<_> = zeros.iter().map(|&name| (name, "0".to_owned())).collect();
    let local = cards.min(ranks);
    variables.extend([
        ("WORLD_SIZE", ranks.to_string()),
        ("ROLE_WORLD_SIZE", ranks.to_string()),
        ("LOCAL_WORLD_SIZE", local.to_string()),
        ("GROUP_WORLD_SIZE", ranks.div_ceil(local).to_string()),
        ("MASTER_ADDR", "127.0.0.1".to_owned()),
        ("MASTER_PORT", port.port().to_string()),
        // Past 128 ranks, PyTorch would wait for others to help it start NCCL.
        ("TORCH_NCCL_RANKS_PER_ROOT", ranks.to_string()),
        ("TORCHELASTIC_RUN_ID", "memfit".to_owned()),
    ]);
    Ok(variables)
}

fn prepend(command: &mut Command, name: &str, entry: &Path) {
    let given = command.get_envs().find(|(key, _)| *key == name).and_then(|(_, value)| value);
    let before = given.map(OsStr::to_owned).or_else(|| env::var_os(name));
    let mut value = OsString::from(entry);
    // An empty entry would mean the current folder.
    if let Some(before) = before.filter(|before| !before.is_empty()) {
        value.extend([OsStr::new(":"), &before]);
    }
    command.env(name, value);
}

fn why_it_did_not_start(program: &OsStr, error: &io::Error) -> Error {
    let (name, is_here) = (program.to_string_lossy(), Path::new(program).is_file());
    let hint = match error.kind() {
        _ if name.ends_with(".py") => format!("name the interpreter too: -- python {name}"),
        _ if name.ends_with(".json") => format!("to write JSON there, give --json={name}"),
        io::ErrorKind::NotFound if is_here && name.contains('/') => {
            "the file exists, so the interpreter on its #! line doesn't".to_owned()
        }
        io::ErrorKind::NotFound if is_here => format!("write ./{name} for a file in this folder"),
        io::ErrorKind::NotFound if name.contains('=') => {
            format!("to set a variable, put it before memfit, or write -- env {name} ...")
        }
        io::ErrorKind::NotFound if name.contains(' ') => {
            "no shell reads the command: leave off the quotes, or write -- sh -c '...'".to_owned()
        }
        io::ErrorKind::NotFound => "check its name, and that it is on PATH".to_owned(),
        _ => "check that it is an executable file".to_owned(),
    };
    match error.kind() {
        io::ErrorKind::NotFound => {
            Error::new(ErrorKind::ProgramNotFound, format!("the program {name:?} was not found"))
        }
        _ => Error::new(ErrorKind::ProgramNotRunnable, format!("can't run {name:?}: {error}")),
    }
    .with_hint(hint)
}
