//! Decides, for one call of an operator, whether the agent has to see it.

use std::sync::OnceLock;

use memfit_protocol::marks::{CONTENTS, EXACT, GUESSED, SAMPLED, UNWRITTEN};

use super::table::{Route, Rule, Slot, Table};
use super::torch::{API, Api, BoxedFunction, Tensor, Value, Values};
use crate::ffi::Word;
use crate::running::{self, Native};

/// The function that all Python kernels share. Their functors tell them apart.
pub static PYTHON: OnceLock<BoxedFunction> = OnceLock::new();

/// A call whose arguments allow it to skip the agent.
struct Plain {
    /// A hash of what decides the types of its results.
    types: u64,
    written: Vec<Word>,
}

/// # Safety
/// Only the dispatcher calls it, in the place of one of the agent's kernels.
pub unsafe extern "C-unwind" fn gate(
    functor: Word,
    operator: Word,
    keys: u64,
    stack: *const Values,
) {
    let (api, id) = (API.wait(), (functor, keys));
    // SAFETY: the stack is live, and no borrow of it lasts through a kernel's call.
    let values = || unsafe { &*stack };
    let found = {
        let table = Table::lock();
        table.routes.get(&id).and_then(|route| {
            let call = inspect(&table, route, values(), api)?;
            let is_sure = !route.rule.is_for_device() || route.seen.contains(&call.types);
            Some((
                call,
                is_sure.then(|| (route.rule, route.kernel, route.keys, route.results.clone())),
            ))
        })
    };
    let (call, (rule, kernel, next_keys, slots)) = match found {
        Some((call, Some(way))) => (call, way),
        unsure => {
            let reads = running::reads();
            // SAFETY: this is the kernel that the dispatcher would have called.
            unsafe { PYTHON.wait()(functor, operator, keys, stack) };
            // A read of the device gets a caveat at its own line, which only the agent can find.
            if let Some((call, _)) = unsure.filter(|_| running::reads() == reads) {
                learn(id, call.types, values(), api);
            }
            return;
        }
    };
    let _running = rule.is_for_device().then(Native::begin);
    // SAFETY: the agent named this kernel for this operator, and keeps it alive.
    unsafe { (kernel.function)(kernel.functor, operator, next_keys, stack) };
    if rule.is_for_device() {
        forget(
            call.written
                .into_iter()
                .chain(results(&slots, values(), api).filter_map(Tensor::storage)),
        );
    }
}

impl Rule {
    fn is_for_device(self) -> bool {
        matches!(self, Self::NeverKnown | Self::UnknownFloats)
    }
}

fn tensors<'a>(value: &'a Value, slot: Slot, api: &'a Api) -> impl Iterator<Item = Tensor<'a>> {
    // SAFETY: the agent took the slot from the operator's schema.
    unsafe { value.tensors(slot.is_list, api) }
}

fn inspect(table: &Table, route: &Route, stack: &Values, api: &Api) -> Option<Plain> {
    let mut call = Plain { types: 0, written: Vec::new() };
    let arguments = stack.last(route.arguments.len())?.iter().zip(route.arguments.iter().copied());
    match route.rule {
        Rule::Always => return Some(call),
        Rule::RealOnCpu { below_bytes } => {
            let is_real = |tensor: Tensor<'_>| {
                tensor.storage().is_some_and(|storage| table.marks(storage) & UNWRITTEN == 0)
                    && api.storage_bytes(tensor).is_some_and(|bytes| bytes < below_bytes)
            };
            let mut all = arguments.flat_map(|(value, slot)| tensors(value, slot, api));
            return all.all(is_real).then_some(call);
        }
        _ if table.is_closed || running::has_stray() => return None,
        _ => {}
    }
    let is_followed = route.rule == Rule::UnknownFloats;
    let mut reads_unknown = false;
    let mut mix =
        |word: u64| call.types = (call.types ^ word).wrapping_mul(0x100_0000_01b3).rotate_left(29);
    for (value, slot) in arguments {
        mix(u64::from(value.tag) << 32 | if slot.is_dtype { value.payload as u64 } else { 0 });
        let mut dtypes = 0;
        for tensor in tensors(value, slot, api) {
            let (storage, is_cuda) = (tensor.storage()?, api.is_cuda(tensor));
            dtypes |= 1 << (api.dtype(tensor)? % 64);
            if slot.is_written {
                if !is_cuda || is_followed && !api.is_float(tensor) {
                    return None;
                }
                call.written.push(storage);
            }
            if slot.is_read && is_followed {
                let marks = table.marks(storage);
                if marks & (GUESSED | SAMPLED) != 0 {
                    return None;
                }
                reads_unknown |= is_cuda && marks & EXACT == 0;
            }
        }
        mix(dtypes);
    }
    (reads_unknown || !is_followed).then_some(call)
}

fn results<'a>(
    slots: &'a [Slot],
    stack: &'a Values,
    api: &'a Api,
) -> impl Iterator<Item = Tensor<'a>> {
    let values = stack.last(slots.len()).unwrap_or_default();
    values.iter().zip(slots).flat_map(|(value, &slot)| tensors(value, slot, api))
}

/// Integers and flags get a guess, so a call skips the agent only once one like it has made floats.
fn learn(id: (Word, u64), types: u64, stack: &Values, api: &Api) {
    if let Some(route) = Table::lock().routes.get_mut(&id)
        && (route.rule == Rule::NeverKnown
            || results(&route.results, stack, api).all(|it| api.is_float(it)))
    {
        route.seen.insert(types);
    }
}

/// The kernel may have zeroed or copied a tensor by other operators before it wrote to it.
fn forget(storages: impl Iterator<Item = Word>) {
    let mut table = Table::lock();
    for storage in storages {
        table.change_marks(storage, CONTENTS, 0);
    }
}
