//! This process's place in the job, and the way from one of its calls to the view.

use std::{
    ffi::{CStr, OsStr, c_char, c_int, c_long},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    ptr,
    sync::atomic::{
        AtomicPtr,
        Ordering::{Acquire, Release},
    },
};

use memfit_view::{
    Caller, Follow, Name, Reply, VIEW_VARIABLE, View,
    environment::{RULES_VARIABLE, Rules},
    sys::{self, Errno, Result, fail},
};

use crate::{agent, environment};

pub struct Job {
    /// `None` outside a dry run, where only the environment is looked after. An error means that
    /// the dry run is over, or that this process has become another user.
    view: Option<Result<View>>,
    pub rules: Rules,
    /// The value of `RULES_VARIABLE`.
    pub rules_file: Option<PathBuf>,
}

static JOB: AtomicPtr<Job> = AtomicPtr::new(ptr::null_mut());

/// Before the program can change its environment.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn start() {
        if view().is_some_and(|view| view.settings().members.is_none()) {
            crate::trap::handle_raw_calls();
        }
    }
    start
};

/// Joins the job that the environment describes now.
pub fn join() -> &'static Job {
    let rules_file = environment::variable(RULES_VARIABLE).map(PathBuf::from);
    let rules = rules_file.as_deref().and_then(|file| sys::read_file(file).ok());
    let job = Box::leak(Box::new(Job {
        view: environment::variable(VIEW_VARIABLE).map(|folder| View::open(folder.as_ref())),
        rules: Rules::from_bytes(&rules.unwrap_or_default()),
        rules_file,
    }));
    JOB.store(job, Release);
    job
}

pub fn job() -> &'static Job {
    // SAFETY: it is null, or a job that is never freed. Other libraries can call us before AT_START.
    unsafe { JOB.load(Acquire).as_ref() }.unwrap_or_else(join)
}

pub fn view() -> Option<&'static View> {
    job().view.as_ref()?.as_ref().ok()
}

/// This process. Its addresses are trusted as libc trusts them, but for null.
pub struct Myself;

impl Caller for Myself {
    fn process(&self) -> Option<u32> {
        None
    }

    fn read(&self, address: usize, buffer: &mut [u8]) -> Result<()> {
        if address == 0 && !buffer.is_empty() {
            return fail(libc::EFAULT);
        }
        // SAFETY: the program gave this address for a value of this size.
        unsafe {
            ptr::copy_nonoverlapping(address as *const u8, buffer.as_mut_ptr(), buffer.len())
        };
        Ok(())
    }

    fn read_text(&self, address: usize) -> Result<Vec<u8>> {
        // SAFETY: the program gave this address for a C string.
        unsafe { text(address as *const c_char) }.map(|text| text.as_bytes().to_vec())
    }

    fn write(&self, address: usize, bytes: &[u8]) -> Result<()> {
        if address == 0 {
            return fail(libc::EFAULT);
        }
        // SAFETY: the program gave this address for a result of this size.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), address as *mut u8, bytes.len()) };
        Ok(())
    }

    fn created(&self, path: &Path, is_new_folder: bool) {
        if !is_new_folder {
            agent::created(path);
        }
    }
}

/// # Safety
///
/// The pointer must be null, or a C string that outlives the result.
pub unsafe fn text<'a>(pointer: *const c_char) -> Result<&'a OsStr> {
    if pointer.is_null() {
        return fail(libc::EFAULT);
    }
    // SAFETY: the caller's promise.
    Ok(OsStr::from_bytes(unsafe { CStr::from_ptr(pointer) }.to_bytes()))
}

/// A path that is relative to the working folder.
pub fn name(path: impl Into<PathBuf>, follow: Follow) -> Result<Name> {
    Myself.name(libc::AT_FDCWD, path.into(), follow)
}

/// Makes a file system call, through the view if there is one.
///
/// # Safety
///
/// The arguments must be valid for that call.
pub unsafe fn call(number: c_long, arguments: [usize; 5]) -> Result<usize> {
    // SAFETY: the caller's promise.
    let as_it_is = || unsafe { sys::call(number, arguments) };
    let view = match &job().view {
        None => return as_it_is(),
        Some(Ok(view)) => view,
        Some(Err(_)) if memfit_view::only_reads(number, arguments) => return as_it_is(),
        Some(Err(_)) => return fail(libc::EROFS),
    };
    let result = view.answer(&Myself, number, arguments).and_then(|reply| match reply {
        Reply::Unchanged => as_it_is(),
        Reply::Value(value) => Ok(value),
        Reply::Opened(file, _) => Ok(file.into_raw() as usize),
        Reply::Open { path, flags, mode } => {
            sys::open_with(&path, flags, mode).map(|file| file.into_raw() as usize)
        }
    });
    let settings = view.settings();
    match result {
        Err(Errno(libc::EACCES)) if memfit_view::only_reads(number, arguments) => {
            view.deny(libc::EACCES)
        }
        // Landlock refuses a few things that the view allows, such as writing to a named pipe of
        // the user's. Without the mark, the call goes to memfit, which is outside Landlock.
        Err(Errno(libc::EACCES | libc::EXDEV))
            if settings.has_landlock && settings.members.is_some() =>
        {
            let [a, b, c, d, e] = arguments;
            // SAFETY: the caller's promise.
            from_errno(unsafe { libc::syscall(number, a, b, c, d, e, 0) } as isize)
        }
        result => result,
    }
}

/// Calls `act` with the path that the kernel needs in order to read this one.
///
/// # Safety
///
/// `path` must be null or a C string.
pub unsafe fn with_real_path<T>(
    path: *const c_char,
    follow: Follow,
    act: impl FnOnce(*const c_char) -> Result<T>,
) -> Result<T> {
    // SAFETY: the caller's promise.
    let given = unsafe { text(path) }.and_then(|path| name(path, follow));
    match view().zip(given.ok()).map_or(Ok(None), |(view, name)| view.to_read(&name))? {
        Some(real) => act(sys::c_path(&real)?.as_ptr()),
        None => act(path),
    }
}

pub fn errno() -> Errno {
    // SAFETY: this thread's errno is always there.
    Errno(unsafe { *libc::__errno_location() })
}

/// The result of a libc function that gives -1 and sets errno.
pub fn from_errno(value: isize) -> Result<usize> {
    if value == -1 { Err(errno()) } else { Ok(value as usize) }
}

/// A result as libc gives it: the value, or `failed` with errno set.
pub fn or_errno<T>(result: Result<T>, failed: T) -> T {
    result.unwrap_or_else(|Errno(errno)| {
        // SAFETY: this thread's errno is always there.
        unsafe { *libc::__errno_location() = errno };
        failed
    })
}

pub fn int(result: Result<usize>) -> c_int {
    or_errno(result.map(|value| value as c_int), -1)
}

pub fn size(result: Result<usize>) -> isize {
    or_errno(result.map(|value| value as isize), -1)
}
