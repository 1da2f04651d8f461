//! The view of the disk needs Linux. Elsewhere a dry run starts only if told to keep everything.

use std::path::Path;

use memfit_protocol::view::Rules;

use crate::{
    Error, Result,
    gpu::simulate,
    job::{Job, confine::Confine, workspace::Workspace},
    model::{Failure, Files, Run},
};

#[derive(Clone, Default)]
pub(crate) struct RealFiles;

impl RealFiles {
    pub fn take_back_last_run(&self) {}

    pub fn summary<'a>(&self, _: impl Iterator<Item = &'a Run>) -> Option<Files> {
        None
    }
}

pub(crate) struct Disk;

pub(crate) fn preload(_: &Workspace, _: Option<&Path>, _: &mut Rules) -> Result<()> {
    Ok(())
}

impl Disk {
    pub fn for_job(job: &Job, _: &RealFiles, _: &Workspace, _: Option<&Self>) -> Result<Self> {
        // This refusal comes first, since no flag gets round it.
        if job.gpu.is_some() {
            simulate::find_library(None)?;
        }
        if !job.settings.is_empty() {
            return Err(Error::usage("a job can be shown an edited file only on Linux")
                .with_hint("use a Linux container, or put the placeholder on the command line"));
        }
        if job.keep.iter().any(|place| place == Path::new("/")) {
            return Ok(Self);
        }
        Err(Error::usage("a trial can be kept from your files only on Linux").with_hint(format!(
            "use a Linux container, or add {} to let trials really write",
            job.naming.with("keep", "/")
        )))
    }

    pub fn for_server(job: &Job, real: &RealFiles, place: &Workspace, _: bool) -> Result<Self> {
        Self::for_job(job, real, place, None)
    }

    pub fn add_variables(&self, _: &mut Rules) {}

    pub fn confine(&mut self) -> Option<Confine> {
        None
    }

    pub fn started(&self, _keeper: u32) {}

    pub fn has_read_settings(&self) -> bool {
        false
    }

    pub fn reason_to_stop(&self) -> Option<Failure> {
        None
    }

    pub fn finish(self, _: &mut Run) {}
}
