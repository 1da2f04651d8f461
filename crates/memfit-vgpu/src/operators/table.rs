//! What the agent tells the gates: which storages it follows, and where a call may go without it.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once};

use super::torch::Kernel;
use crate::ffi::Word;
use crate::state::lock;

/// The calls of an operator that need no agent.
#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    /// All: the agent's kernel only passes them on.
    Always,
    /// All that write only to the device, since the CPU can't compute the results.
    NeverKnown,
    /// Those that make floats from an unknown tensor, and from no guess.
    UnknownFloats,
    /// Those whose CPU tensors have their own bytes, in storages smaller than this.
    RealOnCpu { below_bytes: i64 },
}

/// An argument or a result.
#[derive(Clone, Copy, Default)]
pub struct Slot {
    pub is_read: bool,
    pub is_written: bool,
    pub is_list: bool,
    pub is_dtype: bool,
}

impl Slot {
    /// From the letters that `native_path.py` explains.
    fn all(letters: &str) -> Vec<Self> {
        let slot = |letter: char| Self {
            is_read: "rRbB".contains(letter),
            is_written: "wWbB".contains(letter),
            is_list: letter.is_ascii_uppercase(),
            is_dtype: letter == 'd',
        };
        letters.chars().map(slot).collect()
    }
}

/// Where the calls of one of the agent's kernels go, for one set of dispatch keys.
pub struct Route {
    pub rule: Rule,
    pub arguments: Vec<Slot>,
    pub results: Arc<[Slot]>,
    pub kernel: Kernel,
    pub keys: u64,
    /// Hashes of the arguments' types, for the calls that were seen to need no agent.
    pub seen: BTreeSet<u64>,
}

pub struct Table {
    /// By the kernel's functor and the call's keys.
    pub routes: BTreeMap<(Word, u64), Route>,
    marks: BTreeMap<Word, u32>,
    /// Every call goes to the agent, as while a CUDA graph is captured.
    pub is_closed: bool,
}

static TABLE: Mutex<Table> =
    Mutex::new(Table { routes: BTreeMap::new(), marks: BTreeMap::new(), is_closed: false });

/// Grows whenever the routes are dropped, so that the agent gives them again.
#[unsafe(export_name = "memfit_vgpu_routes_dropped")]
static DROPPED: AtomicU64 = AtomicU64::new(0);

impl Table {
    /// A forked child needs the marks, so a fork waits until no other thread has the lock.
    pub fn lock() -> MutexGuard<'static, Self> {
        thread_local!(static HELD: Cell<Option<MutexGuard<'static, Table>>> = const { Cell::new(None) });
        extern "C" fn before_fork() {
            HELD.set(Some(lock(&TABLE)));
        }
        extern "C" fn after_fork() {
            HELD.take();
        }
        static HANDLERS: Once = Once::new();
        // SAFETY: the handlers only take and release the lock, and this library is never unloaded.
        HANDLERS.call_once(|| unsafe {
            libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork));
        });
        lock(&TABLE)
    }

    pub fn marks(&self, storage: Word) -> u32 {
        self.marks.get(&storage).copied().unwrap_or(0)
    }

    pub fn change_marks(&mut self, storage: Word, remove: u32, add: u32) {
        match self.marks.entry(storage) {
            Entry::Vacant(entry) if add != 0 => _ = entry.insert(add),
            Entry::Vacant(_) => {}
            Entry::Occupied(entry) if *entry.get() & !remove | add == 0 => _ = entry.remove(),
            Entry::Occupied(mut entry) => *entry.get_mut() = *entry.get() & !remove | add,
        }
    }

    pub fn drop_routes(&mut self) {
        self.routes.clear();
        DROPPED.fetch_add(1, Ordering::Relaxed);
    }
}

#[unsafe(no_mangle)]
extern "C" fn memfit_vgpu_marks(storage: Word) -> u32 {
    Table::lock().marks(storage)
}

#[unsafe(no_mangle)]
extern "C" fn memfit_vgpu_change_marks(storage: Word, remove: u32, add: u32) {
    Table::lock().change_marks(storage, remove, add);
}

#[unsafe(no_mangle)]
extern "C" fn memfit_vgpu_close_gates(is_closed: u32) {
    Table::lock().is_closed = is_closed != 0;
}

/// Sends calls of the agent's kernel `from` to the kernel `to`, unless the routes were dropped
/// since they were counted as `dropped`. `text` has the rule, the arguments and the results.
#[unsafe(no_mangle)]
extern "C" fn memfit_vgpu_add_route(
    from: &Kernel,
    keys: u64,
    to: &Kernel,
    next_keys: u64,
    text: *const c_char,
    dropped: u64,
) {
    // SAFETY: the agent passes a C string.
    let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
    let [rule, arguments, results] = text.split(':').collect::<Vec<_>>()[..] else { return };
    let rule = match (rule, rule.strip_prefix("real_on_cpu ").map(str::parse)) {
        ("always", _) => Rule::Always,
        ("never_known", _) => Rule::NeverKnown,
        ("unknown_floats", _) => Rule::UnknownFloats,
        (_, Some(Ok(below_bytes))) => Rule::RealOnCpu { below_bytes },
        _ => return,
    };
    let (arguments, results) = (Slot::all(arguments), Slot::all(results).into());
    let route = Route { rule, arguments, results, kernel: *to, keys: next_keys, seen: [].into() };
    let mut table = Table::lock();
    if DROPPED.load(Ordering::Relaxed) == dropped {
        table.routes.insert((from.functor, keys), route);
    }
}
