//! The variables that bring a job the agent, the virtual GPU and the dry run's view of the disk.

use std::{env, ffi::OsStr, fs, net::TcpListener, path::Path, process::Command};

use memfit_view::environment::{RULES_VARIABLE, Rule, Rules};
use serde_json::{Value, json};

use super::{
    Job, Mode,
    dry::{self, Disk},
    gpus::Gpus,
    trackers,
    workspace::Workspace,
};
use crate::{
    Error, Result,
    gpu::simulate::{self, Machine},
};

/// Sets them on the command. Where memfit will end the job, the overlay sets them again on each
/// program that the job starts, so that no launch script can lose them.
pub(super) fn set(
    command: &mut Command,
    job: &Job,
    server: Option<&Path>,
    place: &Workspace,
    disk: Option<&Disk>,
    gpus: &Gpus,
) -> Result<()> {
    // A memfit that runs inside another's job keeps that job's protection and its virtual GPU.
    let outer = env::var("MEMFIT_AGENT").ok().and_then(|text| serde_json::from_str(&text).ok());
    let outer: Value = outer.unwrap_or_default();
    let outer_rules = env::var_os(RULES_VARIABLE).and_then(|file| fs::read(file).ok());
    let mut rules = Rules::from_bytes(outer_rules.as_deref().unwrap_or_default());
    let mut agent = json!({
        "events": place.events(),
        "scratch": place.scratch(),
        "steps": job.steps,
        "explore_seconds": job.explore.map(|time| time.as_secs_f64()),
        "dry": job.is_dry() || outer["dry"] == true,
        "virtual": outer["virtual"] == true,
        "virtual_library": outer["virtual_library"],
        "gpu_limit": gpus.limit_for_agent(),
        "emulated_ranks": job.ranks,
        "trace": job.mode == Mode::Trial && job.gpu.is_some(),
        "breakdown": super::breakdowns::setting(job),
    });
    if let Some(disk) = disk {
        disk.add_variables(&mut rules);
        rules.add("MEMFIT_TRIAL", Rule::Default("1".into()));
        for (name, value) in trackers::switches(&place.scratch()) {
            rules.add(name, value.map_or(Rule::Remove, Rule::Set));
        }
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
        rules.add("MEMFIT_VGPU", Rule::Default(machine.settings.clone().into()));
        for (name, entry) in machine.search_paths() {
            rules.add(name, Rule::Front(entry.into()));
        }
        // It speaks of this machine's real cards.
        command.env_remove("CUDA_VISIBLE_DEVICES");
        (agent["virtual"], agent["virtual_library"]) = (true.into(), json!(machine.library));
    }
    if let Some(ranks) = job.ranks {
        command.envs(rank_zero(ranks, job.gpu.as_ref().map_or(1, |cards| cards.count))?);
    }
    rules.add("PYTHONPATH", Rule::Front(place.python_path().into()));
    rules.add("MEMFIT_AGENT", Rule::Default(agent.to_string().into()));
    if job.is_dry() || job.steps.is_some() || outer_rules.is_some() {
        let file = place.path().join("environment");
        dry::preload(place, server, &mut rules)?;
        rules.add(RULES_VARIABLE, Rule::Default(file.clone().into()));
        fs::write(&file, rules.to_bytes()).map_err(|error| Error::io("write", &file, &error))?;
    }
    rules.iter().for_each(|(name, rule)| apply(command, name, rule));
    Ok(())
}

fn apply(command: &mut Command, name: &OsStr, rule: &Rule) {
    let given = command.get_envs().find(|(key, _)| *key == name).and_then(|(_, value)| value);
    let before = given.map(OsStr::to_owned).or_else(|| env::var_os(name));
    // What this process has of memfit's own variables describes the job around it.
    match rule.apply(before.as_deref().filter(|_| !matches!(rule, Rule::Default(_)))) {
        Some(value) => command.env(name, value),
        None => command.env_remove(name),
    };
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
