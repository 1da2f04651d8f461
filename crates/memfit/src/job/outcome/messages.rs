//! Failures and caveats whose words need none of the other evidence.

use memfit_protocol::{CaveatKind, FailureKind, event::Torch};

use crate::{
    Caveat,
    model::{Failure, Process},
};

/// Why this PyTorch can't run on the virtual GPU.
pub(in crate::job) fn cannot_simulate(torch: &Torch) -> Option<Failure> {
    if !torch.has_cuda {
        let message =
            format!("could not simulate: PyTorch {} is built without CUDA", torch.version);
        let hint =
            "install its CUDA build, which needs no GPU or driver: `pip install torch` on Linux";
        return Some(Failure::new(FailureKind::CpuOnlyTorch, message).with_hint(hint));
    }
    (!torch.preloaded).then(|| {
        Failure::new(
            FailureKind::NoPreload,
            "could not simulate: the virtual GPU wasn't loaded into the job",
        )
        .with_hint(
            "it is preloaded, so the job must pass LD_PRELOAD and MEMFIT_VGPU on to its Python",
        )
    })
}

pub(in crate::job) fn unsupported(name: &str, reason: &str) -> Failure {
    Failure::new(FailureKind::Unsupported, format!("could not simulate {name}: {reason}"))
        .with_hint("switch off the feature that needs it, or leave out --gpu on a real GPU")
}

pub(in crate::job) fn unreadable_event(why: &str) -> Caveat {
    let message = format!(
        "memfit couldn't read one of its own reports from inside the job, so these figures may \
         miss something ({why})."
    );
    Caveat::of(CaveatKind::UnreadableEvent, message)
}

pub(super) fn gpu_unused() -> Failure {
    Failure::new(
        FailureKind::GpuUnused,
        "the job never used the GPU, so nothing is known about whether it fits",
    )
    .with_hint("check that it moves its model to \"cuda\", and that it passes LD_PRELOAD on")
}

pub(in crate::job) fn no_agent() -> Failure {
    let message = "the job runs PyTorch without memfit's agent, which counts its steps and \
                   follows its memory, so it was ended";
    Failure::new(FailureKind::NoAgent, message)
        .with_hint("the agent arrives on PYTHONPATH, so leave off python's -I, -E and -S")
}

pub(in crate::job) fn left_behind(processes: &[Process], fate: &str) -> Caveat {
    let names: Vec<_> = processes.iter().take(5).map(|p| format!("{} {}", p.name, p.pid)).collect();
    let message = format!(
        "Some processes outlived the command and {fate} ({}). What they would use later isn't counted.",
        names.join(", ")
    );
    Caveat::of(CaveatKind::Outlived, message)
}
