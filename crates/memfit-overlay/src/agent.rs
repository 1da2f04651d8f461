//! What memfit's agent asks of this library, and the notes that it takes about new files.

use std::{
    cell::RefCell,
    ffi::{c_char, c_int},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use memfit_view::{Follow, Note};

use crate::{
    environment,
    process::{self, name, text, view},
};

/// The downloads under way in this process. Without any, a thread's own data isn't touched, since
/// the first touch can call `malloc`.
static DOWNLOADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// For each download that this thread is inside, what it has made so far.
    static MADE: RefCell<Vec<Vec<PathBuf>>> = const { RefCell::new(Vec::new()) };
}

/// This process has put something at this path in the view.
pub fn created(path: &Path) {
    let Some(view) = view() else { return };
    if DOWNLOADS.load(Relaxed) > 0 {
        let _ = MADE.try_with(|made| {
            if let Some(download) = made.try_borrow_mut().iter_mut().find_map(|it| it.last_mut()) {
                download.push(path.into());
            }
        });
    }
    for (variable, value) in environment::current() {
        let variable = variable.as_bytes();
        let is_cache = variable.windows(5).any(|part| part == b"CACHE")
            || [&b"HF_HOME"[..], b"TORCH_HOME", b"TRITON_HOME"].contains(&variable);
        if is_cache
            && let Ok(folder) = name(value, Follow::Yes).and_then(|name| view.resolve(&name))
            && path.starts_with(&folder)
        {
            view.note(&Note::Cache(folder));
        }
    }
}

export! {
    // What this thread makes from now on is part of a download.
    fn memfit_begin_download () -> () {
        DOWNLOADS.fetch_add(1, Relaxed);
        MADE.with_borrow_mut(|made| made.push(Vec::new()))
    }
    fn memfit_end_download (is_complete: c_int) -> () {
        let made = MADE.with_borrow_mut(Vec::pop).unwrap_or_default();
        DOWNLOADS.fetch_sub(1, Relaxed);
        let Some(view) = view().filter(|_| is_complete != 0) else { return };
        made.iter().for_each(|path| view.note_download(path))
    }
    fn memfit_is_discarded (path: *const c_char) -> c_int {
        let given = view().zip(text(path).and_then(|path| name(path, Follow::Yes)).ok());
        given.is_some_and(|(view, name)| view.covers(&name)).into()
    }
    // A warm trial has forked from its server, and has set its own variables.
    fn memfit_join_trial () -> c_int {
        process::join();
        let keeper = std::os::unix::process::parent_id();
        view().is_some_and(|view| view.claim_descendants(keeper).is_ok()).into()
    }
}
