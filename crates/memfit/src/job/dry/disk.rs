//! One job's view of the disk, from before it starts until it has been summed up.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        mpsc::{self, RecvTimeoutError},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use memfit_view::{
    KERNEL_FOLDERS, Settings, VIEW_VARIABLE, View,
    environment::{Rule, Rules},
    filter::Filter,
};

use super::{
    Confine, RealFiles, failures,
    landlock::Landlock,
    listener::{self, Listener},
    publish::Publisher,
};
use crate::{
    Bytes, Caveat, Error, Result, host,
    job::{
        Failure, Files, Guard, Job, Outcome, Run, verdict::COULD_NOT_SIMULATE, workspace::Workspace,
    },
    text::some_paths,
};

static OVERLAY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libmemfit_overlay.so"));
const OVERLAY_NAME: &str = "libmemfit_overlay.so";
/// How often logs and results are copied out, unless that would take over a tenth of the time.
const PERIOD: Duration = Duration::from_millis(10);

/// `_MEMFIT_WITHOUT=view,listener,landlock` switches layers off, to test the others alone.
fn is_wanted(layer: &str) -> bool {
    !env::var("_MEMFIT_WITHOUT").is_ok_and(|off| off.split(',').any(|it| it == layer))
}

/// The view that this memfit itself runs in, if it is part of another's dry run.
fn outer_view() -> Option<View> {
    View::open(env::var_os(VIEW_VARIABLE)?.as_ref()).ok()
}

/// The only place where such a memfit can really write.
pub(crate) fn outer_workspace() -> Option<PathBuf> {
    Some(outer_view()?.folder().parent()?.to_owned())
}

/// Has the job load the overlay, unless the job around it has seen to that.
pub(crate) fn preload(
    workspace: &Workspace,
    server: Option<&Disk>,
    rules: &mut Rules,
) -> Result<()> {
    let around = server.map(|server| server.workspace.join(OVERLAY_NAME));
    let inherited = rules
        .iter()
        .filter(|(name, _)| *name == "LD_PRELOAD")
        .filter_map(|(_, rule)| rule.apply(None));
    if !is_wanted("view")
        || inherited.into_iter().any(|it| it.to_string_lossy().contains(OVERLAY_NAME))
    {
        return Ok(());
    }
    let library = around.clone().unwrap_or_else(|| workspace.path().join(OVERLAY_NAME));
    if around.is_none() {
        if !host::allows_programs(workspace.path()) {
            return Err(Error::system("no temporary folder allows programs to run from it")
                .with_hint("set TMPDIR to a folder on a disk that isn't mounted noexec"));
        }
        fs::write(&library, OVERLAY).map_err(|error| setup_error(workspace, &error))?;
    }
    rules.add("LD_PRELOAD", Rule::Front(library.into()));
    Ok(())
}

fn setup_error(workspace: &Workspace, error: &io::Error) -> Error {
    Error::io("prepare the dry run in", workspace.path(), error)
        .with_hint("set TMPDIR to a folder on a local disk with room to spare")
}

pub(crate) struct Disk {
    view: Arc<View>,
    workspace: PathBuf,
    job: Job,
    confine: Option<Confine>,
    /// This view is inside another, whose listener must be told which processes are ours.
    is_inner: bool,
    _listener: Option<Listener>,
    reason_to_stop: Arc<OnceLock<Failure>>,
    /// Dropping the sender ends the thread.
    publishing: Option<(mpsc::Sender<()>, JoinHandle<Publisher>)>,
}

impl Disk {
    /// A warm trial starts from its `server`'s view, which has what the imports wrote.
    pub fn for_job(
        job: &Job,
        real: &RealFiles,
        workspace: &Workspace,
        server: Option<&Self>,
    ) -> Result<Self> {
        let mut disk = Self::create(job, real, workspace, server)?;
        real.lock().admit(&disk.view).map_err(|error| setup_error(workspace, &error))?;
        disk.follow(real, workspace, true);
        Ok(disk)
    }

    pub fn for_server(job: &Job, real: &RealFiles, workspace: &Workspace) -> Result<Self> {
        let mut disk = Self::create(job, real, workspace, None)?;
        disk.follow(real, workspace, false);
        Ok(disk)
    }

    fn create(
        job: &Job,
        real: &RealFiles,
        workspace: &Workspace,
        server: Option<&Self>,
    ) -> Result<Self> {
        let failed = |error: io::Error| setup_error(workspace, &error);
        let (folder, outer) = (workspace.path().join("view"), outer_view());
        let (view, listener, confine) = match server.map(|it| &*it.view).or(outer.as_ref()) {
            // It inherits the filter and Landlock, and can keep no more than the view around it.
            Some(around) => {
                let view =
                    View::create(&folder, around.settings()).map_err(|it| failed(it.into()))?;
                view.copy_from(around).map_err(|it| failed(it.into()))?;
                (Arc::new(view), None, None)
            }
            None => {
                let mut places = vec![workspace.path().to_owned()];
                for place in &job.keep {
                    places.push(place_to_keep(place, real)?);
                }
                let (view, listener, confine) = outermost_view(&folder, places).map_err(failed)?;
                (view, listener, Some(confine))
            }
        };
        Ok(Self {
            view,
            workspace: workspace.path().to_owned(),
            job: job.clone(),
            is_inner: confine.is_none() && server.is_none(),
            confine,
            _listener: listener,
            reason_to_stop: Arc::default(),
            publishing: None,
        })
    }

    fn follow(&mut self, real: &RealFiles, workspace: &Workspace, keeps_results: bool) {
        let real = (!self.job.discard_all).then(|| real.clone());
        let mut publisher =
            Publisher::new(Arc::clone(&self.view), real, workspace.leftovers(), keeps_results);
        let (view, job, reason) =
            (Arc::clone(&self.view), self.job.clone(), Arc::clone(&self.reason_to_stop));
        let room = |view: &View| host::space(view.folder()).map(|space| space.available_bytes);
        // The job is ended a little early, while other programs can still write to that disk.
        let least_room = room(&view).map(|room| room.scaled(0.125).min(Bytes::mib(16)));
        let (sender, until_dropped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let mut pause = PERIOD;
            loop {
                let is_last = until_dropped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout);
                let started = Instant::now();
                publisher.update(is_last);
                pause = (started.elapsed() * 10).clamp(PERIOD, Duration::from_secs(1));
                if let Some(command) = &publisher.launcher {
                    reason.get_or_init(|| failures::launcher(command, &job));
                } else if view.is_full() || room(&view).is_some_and(|room| Some(room) < least_room)
                {
                    reason.get_or_init(|| failures::scratch_full(scratch_place(&view)));
                }
                if is_last {
                    return publisher;
                }
            }
        });
        self.publishing = Some((sender, thread));
    }

    pub fn add_variables(&self, rules: &mut Rules) {
        rules.add(VIEW_VARIABLE, Rule::Default(self.view.folder().into()));
    }

    pub fn confine(&mut self) -> Option<Confine> {
        self.confine.take()
    }

    pub fn started(&self, keeper: u32) {
        if self.is_inner {
            let _ = self.view.claim_descendants(keeper);
        }
    }

    pub fn reason_to_stop(&self) -> Option<Failure> {
        self.reason_to_stop.get().cloned()
    }

    fn stop_following(&mut self) -> Option<Publisher> {
        let (sender, thread) = self.publishing.take()?;
        drop(sender);
        Some(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }

    /// Once the job has ended, publishes the rest, and adds to its result what became of its files.
    pub fn finish(mut self, run: &mut Run) {
        let Some(mut publisher) = self.stop_following() else { return };
        if run.outcome == Outcome::Ok && run.gpus.iter().any(|gpu| !gpu.is_virtual) {
            publisher.publish_compiled_kernels();
        }
        let (created, discarded) = publisher.outcome();
        let guard = if self.view.settings().has_landlock { Guard::Landlock } else { Guard::None };
        let texts = |paths: std::collections::BTreeSet<PathBuf>| {
            paths.into_iter().map(|it| it.to_string_lossy().into_owned()).collect()
        };
        let files = Files::new(guard, texts(created), texts(discarded));
        if !files.discarded.is_empty() {
            let message = format!(
                "The job's changes to {} were discarded, since this was a dry run.",
                some_paths(&files.discarded)
            );
            run.caveats.push(Caveat::new("writes_discarded", message));
        }
        if guard == Guard::None {
            let message = "This kernel has no Landlock, so nothing stops a write that memfit's view of the disk misses, such as a statically linked program's.";
            run.caveats.push(Caveat::new("no_landlock", message));
        }
        let too_large = publisher.too_large.first().map(|file| failures::too_large(file));
        run.caveats
            .extend(too_large.iter().map(|(message, _)| Caveat::new("file_not_copied", message)));
        run.files = Some(files);
        self.explain_failure(run, too_large);
    }

    /// A job that failed because it was a dry run mustn't be taken to have failed by itself.
    fn explain_failure(&self, run: &mut Run, too_large: Option<(String, String)>) {
        let crash = run.failure.as_mut().filter(|failure| failure.kind == "job_failed");
        let said = format!("{}\n{}", crash.as_ref().map_or("", |it| &it.message), run.output)
            .to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
        // A library may have removed its half-written file, and freed the space, before we looked.
        let was_full = crash.is_some()
            && self.job.keep.is_empty()
            && says(&["no space left", "quota exceeded"]);
        let full = was_full.then(|| failures::scratch_full(scratch_place(&self.view)));
        if let Some(failure) = self.reason_to_stop().or(full) {
            (run.outcome, run.exit_code) = (Outcome::Failed, COULD_NOT_SIMULATE);
            (run.failure, run.diagnosis) = (Some(failure), None);
            return;
        }
        let Some(crash) = crash else { return };
        let settings = self.view.settings();
        let was_denied = settings.has_landlock
            && !self.view.has_denied()
            && says(&["permission denied", "eacces"]);
        let keep = "add --keep PATH to let the job really write there";
        if let Some((message, hint)) = too_large {
            crash.message = format!("{}. {}", crash.message, message.trim_end_matches('.'));
            crash.hint = Some(hint);
        } else if was_denied || settings.members.is_none() && says(&["sigsys", "bad system call"]) {
            crash.message += ". memfit refused a write that passed its view of the disk by";
            crash.hint = Some(keep.to_owned());
        } else if settings.has_landlock && settings.members.is_none() && crash.hint.is_none() {
            crash.hint = Some(format!(
                "if a statically linked program had to write, memfit refused it: {keep}"
            ));
        }
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.stop_following();
    }
}

/// The folder that the workspace was made in.
fn scratch_place(view: &View) -> &Path {
    view.settings().real[0].parent().unwrap_or(view.folder())
}

/// The path with no links. It needn't exist, but the folders above it are made.
fn place_to_keep(place: &Path, real: &RealFiles) -> Result<PathBuf> {
    let resolve = || {
        let whole = std::path::absolute(place)?;
        let existing = whole.ancestors().find_map(|it| Some((it, it.canonicalize().ok()?)));
        let (spelled, mut path) = existing.ok_or(io::ErrorKind::NotFound)?;
        path.extend(whole.strip_prefix(spelled).unwrap_or(Path::new("")));
        real.lock().make_parents_of_kept(&path).map(|()| path)
    };
    resolve().map_err(|error: io::Error| {
        Error::usage(format!("can't keep {}: {error}", place.display()))
            .with_hint("give --keep a file or a folder that the job may write")
    })
}

/// A view with the kernel's two layers, as far as this kernel has them.
fn outermost_view(
    folder: &Path,
    real: Vec<PathBuf>,
) -> io::Result<(Arc<View>, Option<Listener>, Confine)> {
    let listens = is_wanted("view") && is_wanted("listener") && listener::is_possible();
    let members = listens.then(|| folder.with_file_name("members"));
    members.iter().try_for_each(fs::create_dir)?;
    // Landlock can only name what exists. The listener makes the rest, or else the parent is open.
    let writable = real.iter().map(|place| {
        if listens || place.is_dir() { place } else { place.parent().unwrap_or(place) }
    });
    let always =
        KERNEL_FOLDERS.iter().chain(&["/proc/self/fd/1", "/proc/self/fd/2"]).map(Path::new);
    let landlock = match is_wanted("landlock") {
        true => Landlock::allowing(always.chain(writable)).map_err(io::Error::other)?,
        false => None,
    };
    let project = env::current_dir()
        .ok()
        .filter(|it| it.parent().is_some_and(|it| it.starts_with("/dev/shm")));
    let settings = Settings { real, project, members, has_landlock: landlock.is_some() };
    let view = Arc::new(View::create(folder, &settings)?);
    let (listener, catch_raw_calls): (_, Confine) = if listens {
        let (listener, confine) = Listener::start(Arc::clone(&view))?;
        (Some(listener), confine)
    } else {
        let filter = is_wanted("view").then(Filter::trapping);
        // Where there is no seccomp at all, raw renames fail, and harm nothing that Landlock guards.
        (None, Box::new(move || Ok(filter.iter().for_each(|filter| _ = filter.install()))))
    };
    let confine = Box::new(move || {
        landlock.iter().try_for_each(Landlock::enforce)?;
        catch_raw_calls()
    });
    Ok((view, listener, confine))
}
