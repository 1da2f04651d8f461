//! Adds to a job's result what being a dry run did to it.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use memfit_protocol::{CaveatKind, FailureKind};
use memfit_view::View;

use super::publish::Publisher;
use crate::{
    Caveat, Naming,
    job::outcome::{self, COULD_NOT_SIMULATE},
    model::{Failure, Files, Guard, Outcome, Run},
    text::some_paths,
};

pub(super) fn scratch_full(view: &View) -> Failure {
    let folder = view.settings().workspace.parent().unwrap_or(view.folder());
    let message = format!(
        "the disk that holds {} is full, and a dry run writes all its files there",
        folder.display()
    );
    Failure::new(FailureKind::ScratchFull, message)
        .with_hint("set TMPDIR to a folder on a disk with more room")
}

pub(super) fn not_moved(destination: &Path, naming: Naming) -> Failure {
    let message = format!(
        "the job tried to move something from a place that is kept to {}, where it would have been \
         discarded, so memfit refused",
        destination.display()
    );
    let flag = naming.with("keep", &destination.to_string_lossy());
    Failure::new(FailureKind::MoveRefused, message)
        .with_hint(format!("add {flag}, or keep neither place"))
}

pub(super) fn placeholder_copied(destination: &Path, naming: Naming) -> Failure {
    let message = format!(
        "the job tried to write {} with weights that weren't downloaded or have no values, and a \
         real run would have taken them for true ones",
        destination.display()
    );
    Failure::new(FailureKind::DownloadStopped, message).with_hint(format!(
        "don't keep that place; or, to copy a model there, add {}",
        download_option(naming)
    ))
}

fn download_option(naming: Naming) -> &'static str {
    match naming {
        Naming::Flags => "--download",
        Naming::Arguments => "download=True",
    }
}

pub(super) fn unfetched(file: &Path) -> Failure {
    let message = format!(
        "{} was to be downloaded when the job read it, but it was opened by a program that memfit \
         can't download for",
        file.file_name().unwrap_or_default().display()
    );
    Failure::new(FailureKind::DownloadStopped, message)
}

pub(super) fn suggest_download(run: &mut Run, naming: Naming) {
    let flag = download_option(naming);
    if let Some(failure) = run.failure.as_mut().filter(|it| it.kind == FailureKind::DownloadStopped)
    {
        failure.hint.get_or_insert_with(|| {
            format!("add {flag} to fetch the model's files in full, as a real run does")
        });
    }
}

pub(super) fn describe_files(run: &mut Run, view: &View, publisher: &Publisher) {
    let (created, discarded) = publisher.outcome();
    let guard = if view.settings().has_landlock { Guard::Landlock } else { Guard::None };
    let texts = |paths: BTreeSet<PathBuf>| {
        paths.into_iter().map(|it| it.to_string_lossy().into_owned()).collect()
    };
    let files = Files::new(guard, texts(created), texts(discarded));
    let mut add = |kind, message: &str| run.caveats.push(Caveat::of(kind, message));
    if !files.discarded.is_empty() {
        let places = some_paths(&files.discarded);
        add(CaveatKind::WritesDiscarded, &format!("The job's changes to {places} were discarded."));
    }
    let large = publisher.leaks.large_files();
    if !large.is_empty() {
        let message = format!(
            "The job wrote {} while its weights had no values. Don't load weights from there.",
            some_paths(&large)
        );
        add(CaveatKind::WeightsLeftOut, &message);
    }
    if guard == Guard::None {
        let message = "This kernel has no Landlock, so nothing stops a write that memfit can't \
                       redirect, as through io_uring, or from a static program under gVisor.";
        add(CaveatKind::NoLandlock, message);
    }
    if let Some(file) = publisher.too_large.first() {
        let message = format!(
            "{} is too large to copy, so the job could open it only for reading. If it mapped the \
             file, its changes stayed in RAM.",
            file.display()
        );
        add(CaveatKind::FileNotCopied, &message);
    }
    if let Some(note) = &publisher.unreadable_note {
        run.caveats.push(outcome::unreadable_event(&format!("a note on files, {note:?}")));
    }
    run.files = Some(files);
}

/// A job that failed because it was a dry run mustn't be taken to have failed by itself.
pub(super) fn explain_failure(
    run: &mut Run,
    view: &View,
    stopped: Option<Failure>,
    too_large: Option<&Path>,
    naming: Naming,
) {
    let settings = view.settings();
    let crash = run.failure.as_mut().filter(|failure| failure.kind == FailureKind::JobFailed);
    let said =
        format!("{}\n{}", crash.as_ref().map_or("", |it| &it.message), run.output).to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
    // A library may have removed its half-written file, and freed the space, before we looked.
    let was_full =
        crash.is_some() && settings.kept.is_empty() && says(&["no space left", "quota exceeded"]);
    if let Some(failure) = stopped.or(was_full.then(|| scratch_full(view))) {
        (run.outcome, run.exit_code) = (Outcome::Failed, COULD_NOT_SIMULATE);
        (run.failure, run.diagnosis) = (Some(failure), None);
        return;
    }
    let Some(crash) = crash else { return };
    let mut because =
        |reason: &str| crash.message = format!("{}. {reason}", crash.message.trim_end_matches('.'));
    // The kernel doesn't say what Landlock has refused, and the view does say what it has.
    let is_unexplained = settings.has_landlock && !view.has_denied();
    let was_denied = is_unexplained && says(&["permission denied", "eacces"]);
    let sees_raw_calls = settings.members.is_some();
    let keep = format!("add {} to let the job really write there", naming.with("keep", "PATH"));
    let hint = if let Some(file) = too_large {
        because(&format!(
            "memfit refused it writes to {}, which is too large to copy",
            file.display()
        ));
        let flag = naming.with("keep", &file.to_string_lossy());
        format!("open it read-only, or add {flag} to let the job really change it")
    } else if !sees_raw_calls && (was_denied || says(&["sigsys", "bad system call"])) {
        because("memfit refused a write that it couldn't redirect, such as a static program's");
        keep
    } else if was_denied || is_unexplained && !sees_raw_calls && crash.hint.is_none() {
        format!("if it failed to write, memfit refused that: {keep}")
    } else {
        return;
    };
    crash.hint = Some(hint);
}
