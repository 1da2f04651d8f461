//! Uses every public item of the last release, so it compiles only while they all keep their paths
//! and types. scripts/record-release writes it. Never edit it.

#![allow(unused, non_snake_case, irrefutable_let_patterns, clippy::all)]

use std::marker::PhantomData as Type;

fn type_of<T>(_: &T) -> Type<T> {
    Type
}

#[rustfmt::skip]
mod Bytes {
    use super::*;
    fn fields<>(value: memfit::Bytes) { match value { memfit::Bytes { 0: _0, .. } => { let _: Type<u64> = type_of(&_0); let _ = memfit::Bytes { 0: _0,  }; } } }
    const _: memfit::Bytes = memfit::Bytes::ZERO;
    const fn kib<>(_0: u64) -> memfit::Bytes { memfit::Bytes::kib(_0) }
    const fn mib<>(_0: u64) -> memfit::Bytes { memfit::Bytes::mib(_0) }
    const fn gib<>(_0: u64) -> memfit::Bytes { memfit::Bytes::gib(_0) }
    fn scaled<>(this: memfit::Bytes, _1: f64) -> memfit::Bytes { memfit::Bytes::scaled(this, _1) }
    fn share_of<>(this: memfit::Bytes, _1: memfit::Bytes) -> f64 { memfit::Bytes::share_of(this, _1) }
    fn traits<>() where memfit::Bytes: serde::Serialize, memfit::Bytes: serde::de::DeserializeOwned, memfit::Bytes: std::clone::Clone, memfit::Bytes: std::cmp::Eq, memfit::Bytes: std::cmp::Ord, memfit::Bytes: std::cmp::PartialEq, memfit::Bytes: std::cmp::PartialOrd, memfit::Bytes: std::default::Default, memfit::Bytes: std::fmt::Debug, memfit::Bytes: std::fmt::Display, memfit::Bytes: std::hash::Hash, memfit::Bytes: std::iter::Sum, memfit::Bytes: std::marker::Copy, memfit::Bytes: std::marker::Send, memfit::Bytes: std::marker::Sync, memfit::Bytes: std::marker::Unpin, memfit::Bytes: std::ops::Add, memfit::Bytes: std::ops::AddAssign, memfit::Bytes: std::ops::Sub, memfit::Bytes: std::panic::RefUnwindSafe, memfit::Bytes: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod Caveat {
    use super::*;
    fn fields<>(value: memfit::Caveat) { match value { memfit::Caveat { kind: _kind, message: _message, .. } => { let _: Type<std::string::String> = type_of(&_kind); let _: Type<std::string::String> = type_of(&_message); let _ = memfit::Caveat { kind: _kind, message: _message,  }; } } }
    fn new<>(_0: & str, _1: impl std::convert::Into<std::string::String>) -> memfit::Caveat { memfit::Caveat::new(_0, _1) }
    fn traits<>() where memfit::Caveat: serde::Serialize, memfit::Caveat: serde::de::DeserializeOwned, memfit::Caveat: std::clone::Clone, memfit::Caveat: std::cmp::Eq, memfit::Caveat: std::cmp::PartialEq, memfit::Caveat: std::fmt::Debug, memfit::Caveat: std::marker::Send, memfit::Caveat: std::marker::Sync, memfit::Caveat: std::marker::Unpin, memfit::Caveat: std::panic::RefUnwindSafe, memfit::Caveat: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod Error {
    use super::*;
    fn fields<>(value: memfit::Error) { match value { memfit::Error { .. } => {  } } }
    fn new<>(_0: memfit::ErrorKind, _1: impl std::convert::Into<std::string::String>) -> memfit::Error { memfit::Error::new(_0, _1) }
    fn usage<>(_0: impl std::convert::Into<std::string::String>) -> memfit::Error { memfit::Error::usage(_0) }
    fn system<>(_0: impl std::convert::Into<std::string::String>) -> memfit::Error { memfit::Error::system(_0) }
    fn io<>(_0: & str, _1: & std::path::Path, _2: & std::io::Error) -> memfit::Error { memfit::Error::io(_0, _1, _2) }
    fn with_hint<>(this: memfit::Error, _1: impl std::convert::Into<std::string::String>) -> memfit::Error { memfit::Error::with_hint(this, _1) }
    fn kind<'this>(this: &'this memfit::Error) -> memfit::ErrorKind { memfit::Error::kind(this) }
    fn hint<'this>(this: &'this memfit::Error) -> std::option::Option<&'this str> { memfit::Error::hint(this) }
    fn traits<>() where memfit::Error: std::clone::Clone, memfit::Error: std::cmp::Eq, memfit::Error: std::cmp::PartialEq, memfit::Error: std::error::Error, memfit::Error: std::fmt::Debug, memfit::Error: std::fmt::Display, memfit::Error: std::marker::Send, memfit::Error: std::marker::Sync, memfit::Error: std::marker::Unpin, memfit::Error: std::panic::RefUnwindSafe, memfit::Error: std::panic::UnwindSafe, memfit::job::Failure: std::convert::From<memfit::Error> {}
}
#[rustfmt::skip]
mod ErrorKind {
    use super::*;
    fn fields<>(value: memfit::ErrorKind) { match value { memfit::ErrorKind::Usage { .. } => { let _ = memfit::ErrorKind::Usage {  }; } memfit::ErrorKind::ProgramNotFound { .. } => { let _ = memfit::ErrorKind::ProgramNotFound {  }; } memfit::ErrorKind::ProgramNotRunnable { .. } => { let _ = memfit::ErrorKind::ProgramNotRunnable {  }; } memfit::ErrorKind::System { .. } => { let _ = memfit::ErrorKind::System {  }; } _ => {} } }
    fn traits<>() where memfit::ErrorKind: std::clone::Clone, memfit::ErrorKind: std::cmp::Eq, memfit::ErrorKind: std::cmp::PartialEq, memfit::ErrorKind: std::fmt::Debug, memfit::ErrorKind: std::marker::Copy, memfit::ErrorKind: std::marker::Send, memfit::ErrorKind: std::marker::Sync, memfit::ErrorKind: std::marker::Unpin, memfit::ErrorKind: std::panic::RefUnwindSafe, memfit::ErrorKind: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod FORMAT {
    use super::*;
    const _: u32 = memfit::FORMAT;
}
#[rustfmt::skip]
mod Monitor {
    use super::*;
    fn fields<>(value: memfit::Monitor) { match value { memfit::Monitor { .. } => {  } } }
    fn new<>() -> memfit::Monitor { memfit::Monitor::new() }
    fn status<'this>(this: &'this memfit::Monitor) -> memfit::Result<memfit::Status> { memfit::Monitor::status(this) }
    fn traits<>() where memfit::Monitor: std::default::Default, memfit::Monitor: std::marker::Send, memfit::Monitor: std::marker::Sync, memfit::Monitor: std::marker::Unpin {}
}
#[rustfmt::skip]
mod Result {
    use super::*;
    fn alias<T>(value: memfit::Result<T>) -> std::result::Result<T, memfit::Error> { value }
}
#[rustfmt::skip]
mod Size {
    use super::*;
    fn fields<>(value: memfit::Size) { match value { memfit::Size::Exact { 0: _0, .. } => { let _: Type<memfit::Bytes> = type_of(&_0); let _ = memfit::Size::Exact { 0: _0,  }; } memfit::Size::Share { 0: _0, .. } => { let _: Type<f64> = type_of(&_0); let _ = memfit::Size::Share { 0: _0,  }; } } }
    fn of<>(this: memfit::Size, _1: memfit::Bytes) -> memfit::Bytes { memfit::Size::of(this, _1) }
    fn traits<>() where memfit::Size: std::clone::Clone, memfit::Size: std::cmp::PartialEq, memfit::Size: std::fmt::Debug, memfit::Size: std::marker::Copy, memfit::Size: std::marker::Send, memfit::Size: std::marker::Sync, memfit::Size: std::marker::Unpin, memfit::Size: std::panic::RefUnwindSafe, memfit::Size: std::panic::UnwindSafe, memfit::Size: std::str::FromStr {}
}
#[rustfmt::skip]
mod Status {
    use super::*;
    fn fields<>(value: memfit::Status) { match value { memfit::Status { format: _format, host: _host, swap: _swap, shm: _shm, gpus: _gpus, gpu_error: _gpu_error, .. } => { let _: Type<u32> = type_of(&_format); let _: Type<memfit::host::Memory> = type_of(&_host); let _: Type<memfit::host::Space> = type_of(&_swap); let _: Type<std::option::Option<memfit::host::Space>> = type_of(&_shm); let _: Type<std::vec::Vec<memfit::gpu::Gpu>> = type_of(&_gpus); let _: Type<std::option::Option<std::string::String>> = type_of(&_gpu_error); } } }
    fn traits<>() where memfit::Status: serde::Serialize, memfit::Status: serde::de::DeserializeOwned, memfit::Status: std::clone::Clone, memfit::Status: std::cmp::Eq, memfit::Status: std::cmp::PartialEq, memfit::Status: std::fmt::Debug, memfit::Status: std::marker::Send, memfit::Status: std::marker::Sync, memfit::Status: std::marker::Unpin, memfit::Status: std::panic::RefUnwindSafe, memfit::Status: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod breakdown_Breakdown {
    use super::*;
    fn fields<>(value: memfit::breakdown::Breakdown) { match value { memfit::breakdown::Breakdown { gpu: _gpu, rank: _rank, moment: _moment, phase: _phase, step: _step, line: _line, total_bytes: _total_bytes, parameter_bytes: _parameter_bytes, gradient_bytes: _gradient_bytes, optimizer_bytes: _optimizer_bytes, activation_bytes: _activation_bytes, unused_cache_bytes: _unused_cache_bytes, overhead_bytes: _overhead_bytes, full_gradient_bytes: _full_gradient_bytes, holders: _holders, .. } => { let _: Type<std::option::Option<usize>> = type_of(&_gpu); let _: Type<std::option::Option<u32>> = type_of(&_rank); let _: Type<memfit::breakdown::Moment> = type_of(&_moment); let _: Type<std::option::Option<memfit::breakdown::Phase>> = type_of(&_phase); let _: Type<std::option::Option<u64>> = type_of(&_step); let _: Type<std::option::Option<std::string::String>> = type_of(&_line); let _: Type<memfit::Bytes> = type_of(&_total_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_parameter_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_gradient_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_optimizer_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_activation_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_unused_cache_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_overhead_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_full_gradient_bytes); let _: Type<std::vec::Vec<memfit::diagnose::Holder>> = type_of(&_holders); } } }
    fn parts<'this>(this: &'this memfit::breakdown::Breakdown) -> std::vec::Vec<(&'static str,memfit::Bytes,)> { memfit::breakdown::Breakdown::parts(this) }
    fn occasion<'this>(this: &'this memfit::breakdown::Breakdown) -> std::string::String { memfit::breakdown::Breakdown::occasion(this) }
    fn note<'this>(this: &'this memfit::breakdown::Breakdown) -> std::option::Option<std::string::String> { memfit::breakdown::Breakdown::note(this) }
    fn traits<>() where memfit::breakdown::Breakdown: serde::Serialize, memfit::breakdown::Breakdown: serde::de::DeserializeOwned, memfit::breakdown::Breakdown: std::clone::Clone, memfit::breakdown::Breakdown: std::cmp::PartialEq, memfit::breakdown::Breakdown: std::fmt::Debug, memfit::breakdown::Breakdown: std::marker::Send, memfit::breakdown::Breakdown: std::marker::Sync, memfit::breakdown::Breakdown: std::marker::Unpin, memfit::breakdown::Breakdown: std::panic::RefUnwindSafe, memfit::breakdown::Breakdown: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod breakdown_Growth {
    use super::*;
    fn fields<>(value: memfit::breakdown::Growth) { match value { memfit::breakdown::Growth { file: _file, line: _line, variable: _variable, resource: _resource, bytes_per_step: _bytes_per_step, .. } => { let _: Type<std::option::Option<std::string::String>> = type_of(&_file); let _: Type<std::option::Option<u32>> = type_of(&_line); let _: Type<std::option::Option<std::string::String>> = type_of(&_variable); let _: Type<memfit::diagnose::Resource> = type_of(&_resource); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_bytes_per_step); } } }
    fn traits<>() where memfit::breakdown::Growth: serde::Serialize, memfit::breakdown::Growth: serde::de::DeserializeOwned, memfit::breakdown::Growth: std::clone::Clone, memfit::breakdown::Growth: std::cmp::PartialEq, memfit::breakdown::Growth: std::fmt::Debug, memfit::breakdown::Growth: std::fmt::Display, memfit::breakdown::Growth: std::marker::Send, memfit::breakdown::Growth: std::marker::Sync, memfit::breakdown::Growth: std::marker::Unpin, memfit::breakdown::Growth: std::panic::RefUnwindSafe, memfit::breakdown::Growth: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod breakdown_Moment {
    use super::*;
    fn fields<>(value: memfit::breakdown::Moment) { match value { memfit::breakdown::Moment::Peak { .. } => { let _ = memfit::breakdown::Moment::Peak {  }; } memfit::breakdown::Moment::Failure { .. } => { let _ = memfit::breakdown::Moment::Failure {  }; } memfit::breakdown::Moment::EarlierPeak { .. } => { let _ = memfit::breakdown::Moment::EarlierPeak {  }; } _ => {} } }
    fn traits<>() where memfit::breakdown::Moment: serde::Serialize, memfit::breakdown::Moment: serde::de::DeserializeOwned, memfit::breakdown::Moment: std::clone::Clone, memfit::breakdown::Moment: std::cmp::Eq, memfit::breakdown::Moment: std::cmp::PartialEq, memfit::breakdown::Moment: std::fmt::Debug, memfit::breakdown::Moment: std::marker::Copy, memfit::breakdown::Moment: std::marker::Send, memfit::breakdown::Moment: std::marker::Sync, memfit::breakdown::Moment: std::marker::Unpin, memfit::breakdown::Moment: std::panic::RefUnwindSafe, memfit::breakdown::Moment: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod breakdown_Phase {
    use super::*;
    fn fields<>(value: memfit::breakdown::Phase) { match value { memfit::breakdown::Phase::Load { .. } => { let _ = memfit::breakdown::Phase::Load {  }; } memfit::breakdown::Phase::Forward { .. } => { let _ = memfit::breakdown::Phase::Forward {  }; } memfit::breakdown::Phase::Backward { .. } => { let _ = memfit::breakdown::Phase::Backward {  }; } memfit::breakdown::Phase::Optimizer { .. } => { let _ = memfit::breakdown::Phase::Optimizer {  }; } _ => {} } }
    fn traits<>() where memfit::breakdown::Phase: serde::Serialize, memfit::breakdown::Phase: serde::de::DeserializeOwned, memfit::breakdown::Phase: std::clone::Clone, memfit::breakdown::Phase: std::cmp::Eq, memfit::breakdown::Phase: std::cmp::PartialEq, memfit::breakdown::Phase: std::fmt::Debug, memfit::breakdown::Phase: std::marker::Copy, memfit::breakdown::Phase: std::marker::Send, memfit::breakdown::Phase: std::marker::Sync, memfit::breakdown::Phase: std::marker::Unpin, memfit::breakdown::Phase: std::panic::RefUnwindSafe, memfit::breakdown::Phase: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod breakdown_Tracing {
    use super::*;
    fn fields<>(value: memfit::breakdown::Tracing) { match value { memfit::breakdown::Tracing::Never { .. } => { let _ = memfit::breakdown::Tracing::Never {  }; } memfit::breakdown::Tracing::Auto { .. } => { let _ = memfit::breakdown::Tracing::Auto {  }; } memfit::breakdown::Tracing::Always { .. } => { let _ = memfit::breakdown::Tracing::Always {  }; } _ => {} } }
    fn traits<>() where memfit::breakdown::Tracing: std::clone::Clone, memfit::breakdown::Tracing: std::cmp::Eq, memfit::breakdown::Tracing: std::cmp::PartialEq, memfit::breakdown::Tracing: std::fmt::Debug, memfit::breakdown::Tracing: std::marker::Copy, memfit::breakdown::Tracing: std::marker::Send, memfit::breakdown::Tracing: std::marker::Sync, memfit::breakdown::Tracing: std::marker::Unpin, memfit::breakdown::Tracing: std::panic::RefUnwindSafe, memfit::breakdown::Tracing: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod diagnose_Cause {
    use super::*;
    fn fields<>(value: memfit::diagnose::Cause) { match value { memfit::diagnose::Cause::TooLarge { .. } => { let _ = memfit::diagnose::Cause::TooLarge {  }; } memfit::diagnose::Cause::Fragmentation { .. } => { let _ = memfit::diagnose::Cause::Fragmentation {  }; } memfit::diagnose::Cause::OtherProcess { .. } => { let _ = memfit::diagnose::Cause::OtherProcess {  }; } memfit::diagnose::Cause::Limit { .. } => { let _ = memfit::diagnose::Cause::Limit {  }; } memfit::diagnose::Cause::Unknown { .. } => { let _ = memfit::diagnose::Cause::Unknown {  }; } } }
    fn traits<>() where memfit::diagnose::Cause: serde::Serialize, memfit::diagnose::Cause: serde::de::DeserializeOwned, memfit::diagnose::Cause: std::clone::Clone, memfit::diagnose::Cause: std::cmp::Eq, memfit::diagnose::Cause: std::cmp::PartialEq, memfit::diagnose::Cause: std::fmt::Debug, memfit::diagnose::Cause: std::marker::Copy, memfit::diagnose::Cause: std::marker::Send, memfit::diagnose::Cause: std::marker::Sync, memfit::diagnose::Cause: std::marker::Unpin, memfit::diagnose::Cause: std::panic::RefUnwindSafe, memfit::diagnose::Cause: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod diagnose_Confidence {
    use super::*;
    fn fields<>(value: memfit::diagnose::Confidence) { match value { memfit::diagnose::Confidence::Ambiguous { .. } => { let _ = memfit::diagnose::Confidence::Ambiguous {  }; } memfit::diagnose::Confidence::Likely { .. } => { let _ = memfit::diagnose::Confidence::Likely {  }; } memfit::diagnose::Confidence::Certain { .. } => { let _ = memfit::diagnose::Confidence::Certain {  }; } } }
    fn traits<>() where memfit::diagnose::Confidence: serde::Serialize, memfit::diagnose::Confidence: serde::de::DeserializeOwned, memfit::diagnose::Confidence: std::clone::Clone, memfit::diagnose::Confidence: std::cmp::Eq, memfit::diagnose::Confidence: std::cmp::Ord, memfit::diagnose::Confidence: std::cmp::PartialEq, memfit::diagnose::Confidence: std::cmp::PartialOrd, memfit::diagnose::Confidence: std::default::Default, memfit::diagnose::Confidence: std::fmt::Debug, memfit::diagnose::Confidence: std::marker::Copy, memfit::diagnose::Confidence: std::marker::Send, memfit::diagnose::Confidence: std::marker::Sync, memfit::diagnose::Confidence: std::marker::Unpin, memfit::diagnose::Confidence: std::panic::RefUnwindSafe, memfit::diagnose::Confidence: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod diagnose_Diagnosis {
    use super::*;
    fn fields<>(value: memfit::diagnose::Diagnosis) { match value { memfit::diagnose::Diagnosis { is_oom: _is_oom, confidence: _confidence, resource: _resource, cause: _cause, requested_bytes: _requested_bytes, total_bytes: _total_bytes, free_bytes: _free_bytes, allocated_bytes: _allocated_bytes, unused_cache_bytes: _unused_cache_bytes, device: _device, rank: _rank, line: _line, evidence: _evidence, summary: _summary, advice: _advice, .. } => { let _: Type<bool> = type_of(&_is_oom); let _: Type<memfit::diagnose::Confidence> = type_of(&_confidence); let _: Type<std::option::Option<memfit::diagnose::Resource>> = type_of(&_resource); let _: Type<std::option::Option<memfit::diagnose::Cause>> = type_of(&_cause); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_requested_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_total_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_free_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_allocated_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_unused_cache_bytes); let _: Type<std::option::Option<u32>> = type_of(&_device); let _: Type<std::option::Option<u32>> = type_of(&_rank); let _: Type<std::option::Option<u64>> = type_of(&_line); let _: Type<std::option::Option<std::string::String>> = type_of(&_evidence); let _: Type<std::string::String> = type_of(&_summary); let _: Type<std::vec::Vec<std::string::String>> = type_of(&_advice); } } }
    fn traits<>() where memfit::diagnose::Diagnosis: serde::Serialize, memfit::diagnose::Diagnosis: serde::de::DeserializeOwned, memfit::diagnose::Diagnosis: std::clone::Clone, memfit::diagnose::Diagnosis: std::cmp::PartialEq, memfit::diagnose::Diagnosis: std::default::Default, memfit::diagnose::Diagnosis: std::fmt::Debug, memfit::diagnose::Diagnosis: std::marker::Send, memfit::diagnose::Diagnosis: std::marker::Sync, memfit::diagnose::Diagnosis: std::marker::Unpin, memfit::diagnose::Diagnosis: std::panic::RefUnwindSafe, memfit::diagnose::Diagnosis: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod diagnose_Explanation {
    use super::*;
    fn fields<>(value: memfit::diagnose::Explanation) { match value { memfit::diagnose::Explanation { format: _format, input: _input, diagnosis: _diagnosis, peak_requested_bytes: _peak_requested_bytes, peak_reserved_bytes: _peak_reserved_bytes, devices: _devices, breakdowns: _breakdowns, growth: _growth, caveats: _caveats, .. } => { let _: Type<u32> = type_of(&_format); let _: Type<memfit::diagnose::Input> = type_of(&_input); let _: Type<memfit::diagnose::Diagnosis> = type_of(&_diagnosis); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_peak_requested_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_peak_reserved_bytes); let _: Type<std::vec::Vec<memfit::diagnose::Peaks>> = type_of(&_devices); let _: Type<std::vec::Vec<memfit::breakdown::Breakdown>> = type_of(&_breakdowns); let _: Type<std::vec::Vec<memfit::breakdown::Growth>> = type_of(&_growth); let _: Type<std::vec::Vec<memfit::Caveat>> = type_of(&_caveats); } } }
    fn traits<>() where memfit::diagnose::Explanation: serde::Serialize, memfit::diagnose::Explanation: std::clone::Clone, memfit::diagnose::Explanation: std::cmp::PartialEq, memfit::diagnose::Explanation: std::fmt::Debug, memfit::diagnose::Explanation: std::marker::Send, memfit::diagnose::Explanation: std::marker::Sync, memfit::diagnose::Explanation: std::marker::Unpin, memfit::diagnose::Explanation: std::panic::RefUnwindSafe, memfit::diagnose::Explanation: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod diagnose_Holder {
    use super::*;
    fn fields<>(value: memfit::diagnose::Holder) { match value { memfit::diagnose::Holder { file: _file, line: _line, function: _function, bytes: _bytes, blocks: _blocks, .. } => { let _: Type<std::option::Option<std::string::String>> = type_of(&_file); let _: Type<std::option::Option<u32>> = type_of(&_line); let _: Type<std::option::Option<std::string::String>> = type_of(&_function); let _: Type<memfit::Bytes> = type_of(&_bytes); let _: Type<u64> = type_of(&_blocks); } } }
    fn traits<>() where memfit::diagnose::Holder: serde::Serialize, memfit::diagnose::Holder: serde::de::DeserializeOwned, memfit::diagnose::Holder: std::clone::Clone, memfit::diagnose::Holder: std::cmp::PartialEq, memfit::diagnose::Holder: std::fmt::Debug, memfit::diagnose::Holder: std::fmt::Display, memfit::diagnose::Holder: std::marker::Send, memfit::diagnose::Holder: std::marker::Sync, memfit::diagnose::Holder: std::marker::Unpin, memfit::diagnose::Holder: std::panic::RefUnwindSafe, memfit::diagnose::Holder: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod diagnose_Input {
    use super::*;
    fn fields<>(value: memfit::diagnose::Input) { match value { memfit::diagnose::Input::Log { .. } => { let _ = memfit::diagnose::Input::Log {  }; } memfit::diagnose::Input::Record { .. } => { let _ = memfit::diagnose::Input::Record {  }; } memfit::diagnose::Input::Snapshot { .. } => { let _ = memfit::diagnose::Input::Snapshot {  }; } _ => {} } }
    fn traits<>() where memfit::diagnose::Input: serde::Serialize, memfit::diagnose::Input: std::clone::Clone, memfit::diagnose::Input: std::cmp::Eq, memfit::diagnose::Input: std::cmp::PartialEq, memfit::diagnose::Input: std::fmt::Debug, memfit::diagnose::Input: std::marker::Copy, memfit::diagnose::Input: std::marker::Send, memfit::diagnose::Input: std::marker::Sync, memfit::diagnose::Input: std::marker::Unpin, memfit::diagnose::Input: std::panic::RefUnwindSafe, memfit::diagnose::Input: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod diagnose_Peaks {
    use super::*;
    fn fields<>(value: memfit::diagnose::Peaks) { match value { memfit::diagnose::Peaks { device: _device, peak_requested_bytes: _peak_requested_bytes, peak_reserved_bytes: _peak_reserved_bytes, holders: _holders, .. } => { let _: Type<u32> = type_of(&_device); let _: Type<memfit::Bytes> = type_of(&_peak_requested_bytes); let _: Type<memfit::Bytes> = type_of(&_peak_reserved_bytes); let _: Type<std::vec::Vec<memfit::diagnose::Holder>> = type_of(&_holders); } } }
    fn traits<>() where memfit::diagnose::Peaks: serde::Serialize, memfit::diagnose::Peaks: std::clone::Clone, memfit::diagnose::Peaks: std::cmp::PartialEq, memfit::diagnose::Peaks: std::fmt::Debug, memfit::diagnose::Peaks: std::marker::Send, memfit::diagnose::Peaks: std::marker::Sync, memfit::diagnose::Peaks: std::marker::Unpin, memfit::diagnose::Peaks: std::panic::RefUnwindSafe, memfit::diagnose::Peaks: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod diagnose_Resource {
    use super::*;
    fn fields<>(value: memfit::diagnose::Resource) { match value { memfit::diagnose::Resource::Gpu { .. } => { let _ = memfit::diagnose::Resource::Gpu {  }; } memfit::diagnose::Resource::Host { .. } => { let _ = memfit::diagnose::Resource::Host {  }; } memfit::diagnose::Resource::Shm { .. } => { let _ = memfit::diagnose::Resource::Shm {  }; } } }
    fn traits<>() where memfit::diagnose::Resource: serde::Serialize, memfit::diagnose::Resource: serde::de::DeserializeOwned, memfit::diagnose::Resource: std::clone::Clone, memfit::diagnose::Resource: std::cmp::Eq, memfit::diagnose::Resource: std::cmp::Ord, memfit::diagnose::Resource: std::cmp::PartialEq, memfit::diagnose::Resource: std::cmp::PartialOrd, memfit::diagnose::Resource: std::fmt::Debug, memfit::diagnose::Resource: std::fmt::Display, memfit::diagnose::Resource: std::hash::Hash, memfit::diagnose::Resource: std::marker::Copy, memfit::diagnose::Resource: std::marker::Send, memfit::diagnose::Resource: std::marker::Sync, memfit::diagnose::Resource: std::marker::Unpin, memfit::diagnose::Resource: std::panic::RefUnwindSafe, memfit::diagnose::Resource: std::panic::UnwindSafe, memfit::fit::Limit: std::convert::From<memfit::diagnose::Resource> {}
}
#[rustfmt::skip]
mod diagnose_classify {
    use super::*;
    fn classify<>(_0: & str) -> memfit::diagnose::Diagnosis { memfit::diagnose::classify(_0) }
}
#[rustfmt::skip]
mod diagnose_exhausted {
    use super::*;
    fn exhausted<>(_0: memfit::diagnose::Resource, _1: std::option::Option<memfit::Bytes>, _2: std::option::Option<memfit::Bytes>, _3: memfit::diagnose::Cause, _4: std::option::Option<u32>) -> memfit::diagnose::Diagnosis { memfit::diagnose::exhausted(_0, _1, _2, _3, _4) }
}
#[rustfmt::skip]
mod diagnose_explain {
    use super::*;
    fn explain<>(_0: impl std::io::Read, _1: std::option::Option<memfit::Bytes>) -> memfit::Result<memfit::diagnose::Explanation> { memfit::diagnose::explain(_0, _1) }
}
#[rustfmt::skip]
mod fit_Advice {
    use super::*;
    fn fields<>(value: memfit::fit::Advice) { match value { memfit::fit::Advice { variable: _variable, value: _value, message: _message, largest: _largest, trials: _trials, .. } => { let _: Type<std::string::String> = type_of(&_variable); let _: Type<std::string::String> = type_of(&_value); let _: Type<std::string::String> = type_of(&_message); let _: Type<u64> = type_of(&_largest); let _: Type<std::vec::Vec<memfit::fit::Trial>> = type_of(&_trials); } } }
    fn traits<>() where memfit::fit::Advice: serde::Serialize, memfit::fit::Advice: serde::de::DeserializeOwned, memfit::fit::Advice: std::clone::Clone, memfit::fit::Advice: std::cmp::PartialEq, memfit::fit::Advice: std::fmt::Debug, memfit::fit::Advice: std::marker::Send, memfit::fit::Advice: std::marker::Sync, memfit::fit::Advice: std::marker::Unpin, memfit::fit::Advice: std::panic::RefUnwindSafe, memfit::fit::Advice: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod fit_Answer {
    use super::*;
    fn fields<>(value: memfit::fit::Answer) { match value { memfit::fit::Answer { gpu: _gpu, variant: _variant, largest: _largest, recommended: _recommended, limited_by: _limited_by, micro_batch: _micro_batch, accumulation_steps: _accumulation_steps, next_command: _next_command, trials: _trials, advice: _advice, caveats: _caveats, cold_reason: _cold_reason, failure: _failure, .. } => { let _: Type<std::option::Option<std::string::String>> = type_of(&_gpu); let _: Type<serde_json::Map<std::string::String, serde_json::Value>> = type_of(&_variant); let _: Type<std::option::Option<u64>> = type_of(&_largest); let _: Type<std::option::Option<u64>> = type_of(&_recommended); let _: Type<std::option::Option<memfit::fit::Limit>> = type_of(&_limited_by); let _: Type<std::option::Option<u64>> = type_of(&_micro_batch); let _: Type<std::option::Option<u64>> = type_of(&_accumulation_steps); let _: Type<std::option::Option<std::vec::Vec<std::string::String>>> = type_of(&_next_command); let _: Type<std::vec::Vec<memfit::fit::Trial>> = type_of(&_trials); let _: Type<std::vec::Vec<memfit::fit::Advice>> = type_of(&_advice); let _: Type<std::vec::Vec<memfit::Caveat>> = type_of(&_caveats); let _: Type<std::option::Option<std::string::String>> = type_of(&_cold_reason); let _: Type<std::option::Option<memfit::job::Failure>> = type_of(&_failure); } } }
    fn title<'this>(this: &'this memfit::fit::Answer) -> std::string::String { memfit::fit::Answer::title(this) }
    fn trial<'this>(this: &'this memfit::fit::Answer, _1: u64) -> std::option::Option<&'this memfit::fit::Trial> { memfit::fit::Answer::trial(this, _1) }
    fn traits<>() where memfit::fit::Answer: serde::Serialize, memfit::fit::Answer: serde::de::DeserializeOwned, memfit::fit::Answer: std::clone::Clone, memfit::fit::Answer: std::cmp::PartialEq, memfit::fit::Answer: std::default::Default, memfit::fit::Answer: std::fmt::Debug, memfit::fit::Answer: std::marker::Send, memfit::fit::Answer: std::marker::Sync, memfit::fit::Answer: std::marker::Unpin, memfit::fit::Answer: std::panic::RefUnwindSafe, memfit::fit::Answer: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod fit_Fit {
    use super::*;
    fn fields<>(value: memfit::fit::Fit) { match value { memfit::fit::Fit { format: _format, command: _command, headroom: _headroom, results: _results, .. } => { let _: Type<u32> = type_of(&_format); let _: Type<std::vec::Vec<std::string::String>> = type_of(&_command); let _: Type<f64> = type_of(&_headroom); let _: Type<std::vec::Vec<memfit::fit::Answer>> = type_of(&_results); } } }
    fn traits<>() where memfit::fit::Fit: serde::Serialize, memfit::fit::Fit: serde::de::DeserializeOwned, memfit::fit::Fit: std::clone::Clone, memfit::fit::Fit: std::cmp::PartialEq, memfit::fit::Fit: std::fmt::Debug, memfit::fit::Fit: std::marker::Send, memfit::fit::Fit: std::marker::Sync, memfit::fit::Fit: std::marker::Unpin, memfit::fit::Fit: std::panic::RefUnwindSafe, memfit::fit::Fit: std::panic::UnwindSafe, memfit::report::Report: std::convert::From<memfit::fit::Fit> {}
}
#[rustfmt::skip]
mod fit_Limit {
    use super::*;
    fn fields<>(value: memfit::fit::Limit) { match value { memfit::fit::Limit::Gpu { .. } => { let _ = memfit::fit::Limit::Gpu {  }; } memfit::fit::Limit::Host { .. } => { let _ = memfit::fit::Limit::Host {  }; } memfit::fit::Limit::Shm { .. } => { let _ = memfit::fit::Limit::Shm {  }; } memfit::fit::Limit::Max { .. } => { let _ = memfit::fit::Limit::Max {  }; } memfit::fit::Limit::Data { .. } => { let _ = memfit::fit::Limit::Data {  }; } _ => {} } }
    fn traits<>() where memfit::fit::Limit: serde::Serialize, memfit::fit::Limit: serde::de::DeserializeOwned, memfit::fit::Limit: std::clone::Clone, memfit::fit::Limit: std::cmp::Eq, memfit::fit::Limit: std::cmp::PartialEq, memfit::fit::Limit: std::convert::From<memfit::diagnose::Resource>, memfit::fit::Limit: std::fmt::Debug, memfit::fit::Limit: std::fmt::Display, memfit::fit::Limit: std::marker::Copy, memfit::fit::Limit: std::marker::Send, memfit::fit::Limit: std::marker::Sync, memfit::fit::Limit: std::marker::Unpin, memfit::fit::Limit: std::panic::RefUnwindSafe, memfit::fit::Limit: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod fit_Progress {
    use super::*;
    fn fields<'a>(value: memfit::fit::Progress<'a>) { match value { memfit::fit::Progress::Search { 0: _0, .. } => { let _: Type<&'a memfit::fit::Answer> = type_of(&_0); let _ = memfit::fit::Progress::Search { 0: _0,  }; } memfit::fit::Progress::Aside { 0: _0, .. } => { let _: Type<&'a str> = type_of(&_0); let _ = memfit::fit::Progress::Aside { 0: _0,  }; } memfit::fit::Progress::Cold { 0: _0, .. } => { let _: Type<&'a str> = type_of(&_0); let _ = memfit::fit::Progress::Cold { 0: _0,  }; } memfit::fit::Progress::Trial { 0: _0, .. } => { let _: Type<u64> = type_of(&_0); let _ = memfit::fit::Progress::Trial { 0: _0,  }; } memfit::fit::Progress::Entry { 0: _0, .. } => { let _: Type<&'a memfit::record::Entry> = type_of(&_0); let _ = memfit::fit::Progress::Entry { 0: _0,  }; } memfit::fit::Progress::Tried { 0: _0, .. } => { let _: Type<&'a memfit::fit::Trial> = type_of(&_0); let _ = memfit::fit::Progress::Tried { 0: _0,  }; } _ => {} } }
    fn traits<'a>() where memfit::fit::Progress<'a>: std::clone::Clone, memfit::fit::Progress<'a>: std::fmt::Debug, memfit::fit::Progress<'a>: std::marker::Copy, memfit::fit::Progress<'a>: std::marker::Send, memfit::fit::Progress<'a>: std::marker::Sync, memfit::fit::Progress<'a>: std::marker::Unpin, memfit::fit::Progress<'a>: std::panic::RefUnwindSafe, memfit::fit::Progress<'a>: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod fit_Request {
    use super::*;
    fn fields<>(value: memfit::fit::Request) { match value { memfit::fit::Request { job: _job, cards: _cards, vary: _vary, min: _min, max: _max, multiple_of: _multiple_of, headroom: _headroom, target_batch: _target_batch, advice: _advice, cold: _cold, .. } => { let _: Type<memfit::job::Job> = type_of(&_job); let _: Type<std::vec::Vec<memfit::gpu::Cards>> = type_of(&_cards); let _: Type<std::vec::Vec<memfit::fit::Vary>> = type_of(&_vary); let _: Type<u64> = type_of(&_min); let _: Type<u64> = type_of(&_max); let _: Type<u64> = type_of(&_multiple_of); let _: Type<f64> = type_of(&_headroom); let _: Type<std::option::Option<u64>> = type_of(&_target_batch); let _: Type<bool> = type_of(&_advice); let _: Type<bool> = type_of(&_cold); } } }
    fn new<>(_0: impl std::iter::IntoIterator<Item = impl std::convert::Into<std::ffi::OsString>>) -> memfit::fit::Request { memfit::fit::Request::new(_0) }
    fn traits<>() where memfit::fit::Request: std::clone::Clone, memfit::fit::Request: std::fmt::Debug, memfit::fit::Request: std::marker::Send, memfit::fit::Request: std::marker::Sync, memfit::fit::Request: std::marker::Unpin, memfit::fit::Request: std::panic::RefUnwindSafe, memfit::fit::Request: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod fit_Trial {
    use super::*;
    fn fields<>(value: memfit::fit::Trial) { match value { memfit::fit::Trial { batch: _batch, accumulation_steps: _accumulation_steps, needed_bytes: _needed_bytes, run: _run, .. } => { let _: Type<u64> = type_of(&_batch); let _: Type<std::option::Option<u64>> = type_of(&_accumulation_steps); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_needed_bytes); let _: Type<memfit::job::Run> = type_of(&_run); } } }
    fn tightest_gpu<'this>(this: &'this memfit::fit::Trial) -> std::option::Option<&'this memfit::job::GpuUse> { memfit::fit::Trial::tightest_gpu(this) }
    fn budget_of<'this>(this: &'this memfit::fit::Trial, _1: memfit::diagnose::Resource) -> std::option::Option<memfit::Bytes> { memfit::fit::Trial::budget_of(this, _1) }
    fn traits<>() where memfit::fit::Trial: serde::Serialize, memfit::fit::Trial: serde::de::DeserializeOwned, memfit::fit::Trial: std::clone::Clone, memfit::fit::Trial: std::cmp::PartialEq, memfit::fit::Trial: std::fmt::Debug, memfit::fit::Trial: std::marker::Send, memfit::fit::Trial: std::marker::Sync, memfit::fit::Trial: std::marker::Unpin, memfit::fit::Trial: std::panic::RefUnwindSafe, memfit::fit::Trial: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod fit_Vary {
    use super::*;
    fn fields<>(value: memfit::fit::Vary) { match value { memfit::fit::Vary { .. } => {  } } }
    fn traits<>() where memfit::fit::Vary: std::clone::Clone, memfit::fit::Vary: std::cmp::Eq, memfit::fit::Vary: std::cmp::PartialEq, memfit::fit::Vary: std::fmt::Debug, memfit::fit::Vary: std::marker::Send, memfit::fit::Vary: std::marker::Sync, memfit::fit::Vary: std::marker::Unpin, memfit::fit::Vary: std::panic::RefUnwindSafe, memfit::fit::Vary: std::panic::UnwindSafe, memfit::fit::Vary: std::str::FromStr {}
}
#[rustfmt::skip]
mod fit_fit {
    use super::*;
    fn fit<>(_0: & memfit::fit::Request, _1: & mut memfit::job::Signals, _2: & mut dyn std::ops::FnMut(memfit::fit::Progress<'_>)) -> memfit::Result<memfit::fit::Fit> { memfit::fit::fit(_0, _1, _2) }
}
#[rustfmt::skip]
mod gpu_Capability {
    use super::*;
    fn fields<>(value: memfit::gpu::Capability) { match value { memfit::gpu::Capability { 0: _0, 1: _1, .. } => { let _: Type<u32> = type_of(&_0); let _: Type<u32> = type_of(&_1); let _ = memfit::gpu::Capability { 0: _0, 1: _1,  }; } } }
    fn traits<>() where memfit::gpu::Capability: serde::Serialize, memfit::gpu::Capability: serde::de::DeserializeOwned, memfit::gpu::Capability: std::clone::Clone, memfit::gpu::Capability: std::cmp::Eq, memfit::gpu::Capability: std::cmp::Ord, memfit::gpu::Capability: std::cmp::PartialEq, memfit::gpu::Capability: std::cmp::PartialOrd, memfit::gpu::Capability: std::fmt::Debug, memfit::gpu::Capability: std::fmt::Display, memfit::gpu::Capability: std::marker::Copy, memfit::gpu::Capability: std::marker::Send, memfit::gpu::Capability: std::marker::Sync, memfit::gpu::Capability: std::marker::Unpin, memfit::gpu::Capability: std::panic::RefUnwindSafe, memfit::gpu::Capability: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod gpu_Card {
    use super::*;
    fn fields<>(value: memfit::gpu::Card) { match value { memfit::gpu::Card { name: _name, product: _product, total_bytes: _total_bytes, nvml_total_bytes: _nvml_total_bytes, capability: _capability, multiprocessors: _multiprocessors, overhead_bytes: _overhead_bytes, borrowed_from: _borrowed_from, .. } => { let _: Type<std::string::String> = type_of(&_name); let _: Type<std::string::String> = type_of(&_product); let _: Type<memfit::Bytes> = type_of(&_total_bytes); let _: Type<memfit::Bytes> = type_of(&_nvml_total_bytes); let _: Type<memfit::gpu::Capability> = type_of(&_capability); let _: Type<u32> = type_of(&_multiprocessors); let _: Type<memfit::Bytes> = type_of(&_overhead_bytes); let _: Type<std::option::Option<std::string::String>> = type_of(&_borrowed_from); } } }
    fn all<>() -> &'static [memfit::gpu::Card] { memfit::gpu::Card::all() }
    fn traits<>() where memfit::gpu::Card: serde::Serialize, memfit::gpu::Card: std::clone::Clone, memfit::gpu::Card: std::cmp::Eq, memfit::gpu::Card: std::cmp::PartialEq, memfit::gpu::Card: std::fmt::Debug, memfit::gpu::Card: std::marker::Send, memfit::gpu::Card: std::marker::Sync, memfit::gpu::Card: std::marker::Unpin, memfit::gpu::Card: std::panic::RefUnwindSafe, memfit::gpu::Card: std::panic::UnwindSafe, memfit::gpu::Card: std::str::FromStr {}
}
#[rustfmt::skip]
mod gpu_Cards {
    use super::*;
    fn fields<>(value: memfit::gpu::Cards) { match value { memfit::gpu::Cards { card: _card, count: _count, .. } => { let _: Type<memfit::gpu::Card> = type_of(&_card); let _: Type<u32> = type_of(&_count); } } }
    fn traits<>() where memfit::gpu::Cards: std::clone::Clone, memfit::gpu::Cards: std::cmp::Eq, memfit::gpu::Cards: std::cmp::PartialEq, memfit::gpu::Cards: std::fmt::Debug, memfit::gpu::Cards: std::fmt::Display, memfit::gpu::Cards: std::marker::Send, memfit::gpu::Cards: std::marker::Sync, memfit::gpu::Cards: std::marker::Unpin, memfit::gpu::Cards: std::panic::RefUnwindSafe, memfit::gpu::Cards: std::panic::UnwindSafe, memfit::gpu::Cards: std::str::FromStr {}
}
#[rustfmt::skip]
mod gpu_Gpu {
    use super::*;
    fn fields<>(value: memfit::gpu::Gpu) { match value { memfit::gpu::Gpu { index: _index, name: _name, uuid: _uuid, capability: _capability, total_bytes: _total_bytes, used_bytes: _used_bytes, free_bytes: _free_bytes, unified: _unified, is_virtual: _is_virtual, error: _error, .. } => { let _: Type<usize> = type_of(&_index); let _: Type<std::option::Option<std::string::String>> = type_of(&_name); let _: Type<std::option::Option<std::string::String>> = type_of(&_uuid); let _: Type<std::option::Option<memfit::gpu::Capability>> = type_of(&_capability); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_total_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_used_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_free_bytes); let _: Type<bool> = type_of(&_unified); let _: Type<bool> = type_of(&_is_virtual); let _: Type<std::option::Option<std::string::String>> = type_of(&_error); } } }
    fn traits<>() where memfit::gpu::Gpu: serde::Serialize, memfit::gpu::Gpu: serde::de::DeserializeOwned, memfit::gpu::Gpu: std::clone::Clone, memfit::gpu::Gpu: std::cmp::Eq, memfit::gpu::Gpu: std::cmp::PartialEq, memfit::gpu::Gpu: std::default::Default, memfit::gpu::Gpu: std::fmt::Debug, memfit::gpu::Gpu: std::marker::Send, memfit::gpu::Gpu: std::marker::Sync, memfit::gpu::Gpu: std::marker::Unpin, memfit::gpu::Gpu: std::panic::RefUnwindSafe, memfit::gpu::Gpu: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod host_Memory {
    use super::*;
    fn fields<>(value: memfit::host::Memory) { match value { memfit::host::Memory { total_bytes: _total_bytes, used_bytes: _used_bytes, available_bytes: _available_bytes, limit_source: _limit_source, available_source: _available_source, .. } => { let _: Type<memfit::Bytes> = type_of(&_total_bytes); let _: Type<memfit::Bytes> = type_of(&_used_bytes); let _: Type<memfit::Bytes> = type_of(&_available_bytes); let _: Type<std::string::String> = type_of(&_limit_source); let _: Type<std::string::String> = type_of(&_available_source); } } }
    fn traits<>() where memfit::host::Memory: serde::Serialize, memfit::host::Memory: serde::de::DeserializeOwned, memfit::host::Memory: std::clone::Clone, memfit::host::Memory: std::cmp::Eq, memfit::host::Memory: std::cmp::PartialEq, memfit::host::Memory: std::fmt::Debug, memfit::host::Memory: std::marker::Send, memfit::host::Memory: std::marker::Sync, memfit::host::Memory: std::marker::Unpin, memfit::host::Memory: std::panic::RefUnwindSafe, memfit::host::Memory: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod host_Method {
    use super::*;
    fn fields<>(value: memfit::host::Method) { match value { memfit::host::Method::Cgroup { .. } => { let _ = memfit::host::Method::Cgroup {  }; } memfit::host::Method::Estimate { .. } => { let _ = memfit::host::Method::Estimate {  }; } _ => {} } }
    fn traits<>() where memfit::host::Method: serde::Serialize, memfit::host::Method: serde::de::DeserializeOwned, memfit::host::Method: std::clone::Clone, memfit::host::Method: std::cmp::Eq, memfit::host::Method: std::cmp::PartialEq, memfit::host::Method: std::fmt::Debug, memfit::host::Method: std::marker::Copy, memfit::host::Method: std::marker::Send, memfit::host::Method: std::marker::Sync, memfit::host::Method: std::marker::Unpin, memfit::host::Method: std::panic::RefUnwindSafe, memfit::host::Method: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod host_Peak {
    use super::*;
    fn fields<>(value: memfit::host::Peak) { match value { memfit::host::Peak { peak_bytes: _peak_bytes, method: _method, range_bytes: _range_bytes, cache_bytes: _cache_bytes, .. } => { let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_peak_bytes); let _: Type<memfit::host::Method> = type_of(&_method); let _: Type<std::option::Option<(memfit::Bytes,memfit::Bytes,)>> = type_of(&_range_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_cache_bytes); } } }
    fn traits<>() where memfit::host::Peak: serde::Serialize, memfit::host::Peak: serde::de::DeserializeOwned, memfit::host::Peak: std::clone::Clone, memfit::host::Peak: std::cmp::Eq, memfit::host::Peak: std::cmp::PartialEq, memfit::host::Peak: std::fmt::Debug, memfit::host::Peak: std::marker::Copy, memfit::host::Peak: std::marker::Send, memfit::host::Peak: std::marker::Sync, memfit::host::Peak: std::marker::Unpin, memfit::host::Peak: std::panic::RefUnwindSafe, memfit::host::Peak: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod host_Process {
    use super::*;
    fn fields<>(value: memfit::host::Process) { match value { memfit::host::Process { pid: _pid, name: _name, peak_resident_bytes: _peak_resident_bytes, .. } => { let _: Type<u32> = type_of(&_pid); let _: Type<std::string::String> = type_of(&_name); let _: Type<memfit::Bytes> = type_of(&_peak_resident_bytes); } } }
    fn traits<>() where memfit::host::Process: serde::Serialize, memfit::host::Process: serde::de::DeserializeOwned, memfit::host::Process: std::clone::Clone, memfit::host::Process: std::cmp::Eq, memfit::host::Process: std::cmp::PartialEq, memfit::host::Process: std::fmt::Debug, memfit::host::Process: std::marker::Send, memfit::host::Process: std::marker::Sync, memfit::host::Process: std::marker::Unpin, memfit::host::Process: std::panic::RefUnwindSafe, memfit::host::Process: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod host_Space {
    use super::*;
    fn fields<>(value: memfit::host::Space) { match value { memfit::host::Space { total_bytes: _total_bytes, used_bytes: _used_bytes, available_bytes: _available_bytes, .. } => { let _: Type<memfit::Bytes> = type_of(&_total_bytes); let _: Type<memfit::Bytes> = type_of(&_used_bytes); let _: Type<memfit::Bytes> = type_of(&_available_bytes); } } }
    fn traits<>() where memfit::host::Space: serde::Serialize, memfit::host::Space: serde::de::DeserializeOwned, memfit::host::Space: std::clone::Clone, memfit::host::Space: std::cmp::Eq, memfit::host::Space: std::cmp::PartialEq, memfit::host::Space: std::fmt::Debug, memfit::host::Space: std::marker::Copy, memfit::host::Space: std::marker::Send, memfit::host::Space: std::marker::Sync, memfit::host::Space: std::marker::Unpin, memfit::host::Space: std::panic::RefUnwindSafe, memfit::host::Space: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod host_Tracked {
    use super::*;
    fn fields<>(value: memfit::host::Tracked) { match value { memfit::host::Tracked { start_bytes: _start_bytes, peak_bytes: _peak_bytes, end_bytes: _end_bytes, .. } => { let _: Type<memfit::Bytes> = type_of(&_start_bytes); let _: Type<memfit::Bytes> = type_of(&_peak_bytes); let _: Type<memfit::Bytes> = type_of(&_end_bytes); } } }
    fn traits<>() where memfit::host::Tracked: serde::Serialize, memfit::host::Tracked: std::clone::Clone, memfit::host::Tracked: std::cmp::Eq, memfit::host::Tracked: std::cmp::PartialEq, memfit::host::Tracked: std::fmt::Debug, memfit::host::Tracked: std::marker::Copy, memfit::host::Tracked: std::marker::Send, memfit::host::Tracked: std::marker::Sync, memfit::host::Tracked: std::marker::Unpin, memfit::host::Tracked: std::panic::RefUnwindSafe, memfit::host::Tracked: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod host_Tracker {
    use super::*;
    fn fields<>(value: memfit::host::Tracker) { match value { memfit::host::Tracker { .. } => {  } } }
    fn alone<>() -> memfit::Result<memfit::host::Tracker> { memfit::host::Tracker::alone() }
    fn with_children<>() -> memfit::Result<memfit::host::Tracker> { memfit::host::Tracker::with_children() }
    fn finish<>(this: memfit::host::Tracker) -> memfit::Result<memfit::host::Tracked> { memfit::host::Tracker::finish(this) }
    fn traits<>() where memfit::host::Tracker: std::marker::Send, memfit::host::Tracker: std::marker::Sync, memfit::host::Tracker: std::marker::Unpin {}
}
#[rustfmt::skip]
mod host_memory {
    use super::*;
    fn memory<>() -> memfit::Result<memfit::host::Memory> { memfit::host::memory() }
}
#[rustfmt::skip]
mod host_resident {
    use super::*;
    fn resident<>() -> std::option::Option<memfit::Bytes> { memfit::host::resident() }
}
#[rustfmt::skip]
mod host_trim_heap {
    use super::*;
    fn trim_heap<>() -> memfit::Bytes { memfit::host::trim_heap() }
}
#[rustfmt::skip]
mod job_Ending {
    use super::*;
    fn fields<>(value: memfit::job::Ending) { match value { memfit::job::Ending::Exit { .. } => { let _ = memfit::job::Ending::Exit {  }; } memfit::job::Ending::Steps { .. } => { let _ = memfit::job::Ending::Steps {  }; } memfit::job::Ending::Timeout { .. } => { let _ = memfit::job::Ending::Timeout {  }; } memfit::job::Ending::Interrupt { .. } => { let _ = memfit::job::Ending::Interrupt {  }; } memfit::job::Ending::Guard { .. } => { let _ = memfit::job::Ending::Guard {  }; } _ => {} } }
    fn traits<>() where memfit::job::Ending: serde::Serialize, memfit::job::Ending: serde::de::DeserializeOwned, memfit::job::Ending: std::clone::Clone, memfit::job::Ending: std::cmp::Eq, memfit::job::Ending: std::cmp::PartialEq, memfit::job::Ending: std::fmt::Debug, memfit::job::Ending: std::marker::Copy, memfit::job::Ending: std::marker::Send, memfit::job::Ending: std::marker::Sync, memfit::job::Ending: std::marker::Unpin, memfit::job::Ending: std::panic::RefUnwindSafe, memfit::job::Ending: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod job_Failure {
    use super::*;
    fn fields<>(value: memfit::job::Failure) { match value { memfit::job::Failure { kind: _kind, message: _message, hint: _hint, .. } => { let _: Type<std::string::String> = type_of(&_kind); let _: Type<std::string::String> = type_of(&_message); let _: Type<std::option::Option<std::string::String>> = type_of(&_hint); } } }
    fn traits<>() where memfit::job::Failure: serde::Serialize, memfit::job::Failure: serde::de::DeserializeOwned, memfit::job::Failure: std::clone::Clone, memfit::job::Failure: std::cmp::Eq, memfit::job::Failure: std::cmp::PartialEq, memfit::job::Failure: std::convert::From<memfit::Error>, memfit::job::Failure: std::fmt::Debug, memfit::job::Failure: std::marker::Send, memfit::job::Failure: std::marker::Sync, memfit::job::Failure: std::marker::Unpin, memfit::job::Failure: std::panic::RefUnwindSafe, memfit::job::Failure: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod job_GpuUse {
    use super::*;
    fn fields<>(value: memfit::job::GpuUse) { match value { memfit::job::GpuUse { index: _index, name: _name, is_virtual: _is_virtual, unified: _unified, rank: _rank, capacity_bytes: _capacity_bytes, peak_allocated_bytes: _peak_allocated_bytes, peak_reserved_bytes: _peak_reserved_bytes, peak_total_bytes: _peak_total_bytes, overhead_bytes: _overhead_bytes, overhead_estimated: _overhead_estimated, room_bytes: _room_bytes, .. } => { let _: Type<usize> = type_of(&_index); let _: Type<std::string::String> = type_of(&_name); let _: Type<bool> = type_of(&_is_virtual); let _: Type<bool> = type_of(&_unified); let _: Type<std::option::Option<u32>> = type_of(&_rank); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_capacity_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_peak_allocated_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_peak_reserved_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_peak_total_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_overhead_bytes); let _: Type<bool> = type_of(&_overhead_estimated); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_room_bytes); } } }
    fn traits<>() where memfit::job::GpuUse: serde::Serialize, memfit::job::GpuUse: serde::de::DeserializeOwned, memfit::job::GpuUse: std::clone::Clone, memfit::job::GpuUse: std::cmp::Eq, memfit::job::GpuUse: std::cmp::PartialEq, memfit::job::GpuUse: std::default::Default, memfit::job::GpuUse: std::fmt::Debug, memfit::job::GpuUse: std::marker::Send, memfit::job::GpuUse: std::marker::Sync, memfit::job::GpuUse: std::marker::Unpin, memfit::job::GpuUse: std::panic::RefUnwindSafe, memfit::job::GpuUse: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod job_HostUse {
    use super::*;
    fn fields<>(value: memfit::job::HostUse) { match value { memfit::job::HostUse { peak: _peak, limit_bytes: _limit_bytes, .. } => { let _: Type<memfit::host::Peak> = type_of(&_peak); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_limit_bytes); } } }
    fn traits<>() where memfit::job::HostUse: serde::Serialize, memfit::job::HostUse: serde::de::DeserializeOwned, memfit::job::HostUse: std::clone::Clone, memfit::job::HostUse: std::cmp::Eq, memfit::job::HostUse: std::cmp::PartialEq, memfit::job::HostUse: std::fmt::Debug, memfit::job::HostUse: std::marker::Copy, memfit::job::HostUse: std::marker::Send, memfit::job::HostUse: std::marker::Sync, memfit::job::HostUse: std::marker::Unpin, memfit::job::HostUse: std::panic::RefUnwindSafe, memfit::job::HostUse: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod job_Job {
    use super::*;
    fn fields<>(value: memfit::job::Job) { match value { memfit::job::Job { command: _command, variables: _variables, mode: _mode, limit: _limit, gpu: _gpu, gpu_library: _gpu_library, gpu_limit: _gpu_limit, ranks: _ranks, copies: _copies, steps: _steps, explore: _explore, timeout: _timeout, tracing: _tracing, .. } => { let _: Type<std::vec::Vec<std::ffi::OsString>> = type_of(&_command); let _: Type<std::vec::Vec<(std::ffi::OsString,std::ffi::OsString,)>> = type_of(&_variables); let _: Type<memfit::job::Mode> = type_of(&_mode); let _: Type<std::option::Option<memfit::Size>> = type_of(&_limit); let _: Type<std::option::Option<memfit::gpu::Cards>> = type_of(&_gpu); let _: Type<std::option::Option<std::path::PathBuf>> = type_of(&_gpu_library); let _: Type<std::option::Option<memfit::Size>> = type_of(&_gpu_limit); let _: Type<std::option::Option<u32>> = type_of(&_ranks); let _: Type<u32> = type_of(&_copies); let _: Type<std::option::Option<u64>> = type_of(&_steps); let _: Type<std::option::Option<std::time::Duration>> = type_of(&_explore); let _: Type<std::option::Option<std::time::Duration>> = type_of(&_timeout); let _: Type<memfit::breakdown::Tracing> = type_of(&_tracing); } } }
    fn new<>(_0: impl std::iter::IntoIterator<Item = impl std::convert::Into<std::ffi::OsString>>) -> memfit::job::Job { memfit::job::Job::new(_0) }
    fn run<'this>(this: &'this memfit::job::Job, _1: & mut memfit::job::Signals, _2: & mut dyn std::ops::FnMut(& memfit::record::Entry)) -> memfit::Result<memfit::job::Run> { memfit::job::Job::run(this, _1, _2) }
    fn traits<>() where memfit::job::Job: std::clone::Clone, memfit::job::Job: std::fmt::Debug, memfit::job::Job: std::marker::Send, memfit::job::Job: std::marker::Sync, memfit::job::Job: std::marker::Unpin, memfit::job::Job: std::panic::RefUnwindSafe, memfit::job::Job: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod job_Mode {
    use super::*;
    fn fields<>(value: memfit::job::Mode) { match value { memfit::job::Mode::Attached { .. } => { let _ = memfit::job::Mode::Attached {  }; } memfit::job::Mode::AttachedToStderr { .. } => { let _ = memfit::job::Mode::AttachedToStderr {  }; } memfit::job::Mode::Trial { .. } => { let _ = memfit::job::Mode::Trial {  }; } _ => {} } }
    fn traits<>() where memfit::job::Mode: std::clone::Clone, memfit::job::Mode: std::cmp::Eq, memfit::job::Mode: std::cmp::PartialEq, memfit::job::Mode: std::default::Default, memfit::job::Mode: std::fmt::Debug, memfit::job::Mode: std::marker::Copy, memfit::job::Mode: std::marker::Send, memfit::job::Mode: std::marker::Sync, memfit::job::Mode: std::marker::Unpin, memfit::job::Mode: std::panic::RefUnwindSafe, memfit::job::Mode: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod job_Outcome {
    use super::*;
    fn fields<>(value: memfit::job::Outcome) { match value { memfit::job::Outcome::Ok { .. } => { let _ = memfit::job::Outcome::Ok {  }; } memfit::job::Outcome::Oom { .. } => { let _ = memfit::job::Outcome::Oom {  }; } memfit::job::Outcome::Failed { .. } => { let _ = memfit::job::Outcome::Failed {  }; } memfit::job::Outcome::Timeout { .. } => { let _ = memfit::job::Outcome::Timeout {  }; } } }
    fn traits<>() where memfit::job::Outcome: serde::Serialize, memfit::job::Outcome: serde::de::DeserializeOwned, memfit::job::Outcome: std::clone::Clone, memfit::job::Outcome: std::cmp::Eq, memfit::job::Outcome: std::cmp::PartialEq, memfit::job::Outcome: std::fmt::Debug, memfit::job::Outcome: std::marker::Copy, memfit::job::Outcome: std::marker::Send, memfit::job::Outcome: std::marker::Sync, memfit::job::Outcome: std::marker::Unpin, memfit::job::Outcome: std::panic::RefUnwindSafe, memfit::job::Outcome: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod job_RankProcess {
    use super::*;
    fn fields<>(value: memfit::job::RankProcess) { match value { memfit::job::RankProcess { rank: _rank, pid: _pid, peak_resident_bytes: _peak_resident_bytes, .. } => { let _: Type<u32> = type_of(&_rank); let _: Type<u32> = type_of(&_pid); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_peak_resident_bytes); } } }
    fn traits<>() where memfit::job::RankProcess: serde::Serialize, memfit::job::RankProcess: serde::de::DeserializeOwned, memfit::job::RankProcess: std::clone::Clone, memfit::job::RankProcess: std::cmp::Eq, memfit::job::RankProcess: std::cmp::PartialEq, memfit::job::RankProcess: std::fmt::Debug, memfit::job::RankProcess: std::marker::Copy, memfit::job::RankProcess: std::marker::Send, memfit::job::RankProcess: std::marker::Sync, memfit::job::RankProcess: std::marker::Unpin, memfit::job::RankProcess: std::panic::RefUnwindSafe, memfit::job::RankProcess: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod job_Run {
    use super::*;
    fn fields<>(value: memfit::job::Run) { match value { memfit::job::Run { format: _format, command: _command, outcome: _outcome, ended_by: _ended_by, exit_code: _exit_code, seconds: _seconds, steps: _steps, batches: _batches, evaluated: _evaluated, ranks: _ranks, rank_processes: _rank_processes, host: _host, shm: _shm, gpus: _gpus, processes: _processes, breakdowns: _breakdowns, growth: _growth, caveats: _caveats, diagnosis: _diagnosis, failure: _failure, output: _output, .. } => { let _: Type<u32> = type_of(&_format); let _: Type<std::vec::Vec<std::string::String>> = type_of(&_command); let _: Type<memfit::job::Outcome> = type_of(&_outcome); let _: Type<memfit::job::Ending> = type_of(&_ended_by); let _: Type<i32> = type_of(&_exit_code); let _: Type<f64> = type_of(&_seconds); let _: Type<std::option::Option<u64>> = type_of(&_steps); let _: Type<std::option::Option<u64>> = type_of(&_batches); let _: Type<std::option::Option<bool>> = type_of(&_evaluated); let _: Type<std::option::Option<u32>> = type_of(&_ranks); let _: Type<std::vec::Vec<memfit::job::RankProcess>> = type_of(&_rank_processes); let _: Type<memfit::job::HostUse> = type_of(&_host); let _: Type<std::option::Option<memfit::job::ShmUse>> = type_of(&_shm); let _: Type<std::vec::Vec<memfit::job::GpuUse>> = type_of(&_gpus); let _: Type<std::vec::Vec<memfit::host::Process>> = type_of(&_processes); let _: Type<std::vec::Vec<memfit::breakdown::Breakdown>> = type_of(&_breakdowns); let _: Type<std::vec::Vec<memfit::breakdown::Growth>> = type_of(&_growth); let _: Type<std::vec::Vec<memfit::Caveat>> = type_of(&_caveats); let _: Type<std::option::Option<memfit::diagnose::Diagnosis>> = type_of(&_diagnosis); let _: Type<std::option::Option<memfit::job::Failure>> = type_of(&_failure); let _: Type<std::string::String> = type_of(&_output); } } }
    fn tightest_gpu<'this>(this: &'this memfit::job::Run) -> std::option::Option<&'this memfit::job::GpuUse> { memfit::job::Run::tightest_gpu(this) }
    fn traits<>() where memfit::job::Run: serde::Serialize, memfit::job::Run: serde::de::DeserializeOwned, memfit::job::Run: std::clone::Clone, memfit::job::Run: std::cmp::PartialEq, memfit::job::Run: std::fmt::Debug, memfit::job::Run: std::marker::Send, memfit::job::Run: std::marker::Sync, memfit::job::Run: std::marker::Unpin, memfit::job::Run: std::panic::RefUnwindSafe, memfit::job::Run: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod job_ShmUse {
    use super::*;
    fn fields<>(value: memfit::job::ShmUse) { match value { memfit::job::ShmUse { peak_bytes: _peak_bytes, capacity_bytes: _capacity_bytes, .. } => { let _: Type<memfit::Bytes> = type_of(&_peak_bytes); let _: Type<memfit::Bytes> = type_of(&_capacity_bytes); } } }
    fn traits<>() where memfit::job::ShmUse: serde::Serialize, memfit::job::ShmUse: serde::de::DeserializeOwned, memfit::job::ShmUse: std::clone::Clone, memfit::job::ShmUse: std::cmp::Eq, memfit::job::ShmUse: std::cmp::PartialEq, memfit::job::ShmUse: std::fmt::Debug, memfit::job::ShmUse: std::marker::Copy, memfit::job::ShmUse: std::marker::Send, memfit::job::ShmUse: std::marker::Sync, memfit::job::ShmUse: std::marker::Unpin, memfit::job::ShmUse: std::panic::RefUnwindSafe, memfit::job::ShmUse: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod job_Signals {
    use super::*;
    fn fields<>(value: memfit::job::Signals) { match value { memfit::job::Signals { .. } => {  } } }
    fn catch<>() -> memfit::Result<memfit::job::Signals> { memfit::job::Signals::catch() }
    fn polling<>(_0: impl std::ops::FnMut() -> bool + std::marker::Send + 'static) -> memfit::job::Signals { memfit::job::Signals::polling(_0) }
    fn interrupt<'this>(this: &'this mut memfit::job::Signals) -> std::option::Option<i32> { memfit::job::Signals::interrupt(this) }
    fn traits<>() where memfit::job::Signals: std::default::Default, memfit::job::Signals: std::marker::Send, memfit::job::Signals: std::marker::Unpin {}
}
#[rustfmt::skip]
mod plan_Attention {
    use super::*;
    fn fields<>(value: memfit::plan::Attention) { match value { memfit::plan::Attention::Flash { .. } => { let _ = memfit::plan::Attention::Flash {  }; } memfit::plan::Attention::Sdpa { .. } => { let _ = memfit::plan::Attention::Sdpa {  }; } _ => {} } }
    fn traits<>() where memfit::plan::Attention: serde::Serialize, memfit::plan::Attention: std::clone::Clone, memfit::plan::Attention: std::cmp::Eq, memfit::plan::Attention: std::cmp::PartialEq, memfit::plan::Attention: std::fmt::Debug, memfit::plan::Attention: std::fmt::Display, memfit::plan::Attention: std::marker::Copy, memfit::plan::Attention: std::marker::Send, memfit::plan::Attention: std::marker::Sync, memfit::plan::Attention: std::marker::Unpin, memfit::plan::Attention: std::panic::RefUnwindSafe, memfit::plan::Attention: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod plan_Budget {
    use super::*;
    fn fields<>(value: memfit::plan::Budget) { match value { memfit::plan::Budget { fraction: _fraction, cpu: _cpu, .. } => { let _: Type<f64> = type_of(&_fraction); let _: Type<std::option::Option<memfit::Size>> = type_of(&_cpu); } } }
    fn traits<>() where memfit::plan::Budget: std::clone::Clone, memfit::plan::Budget: std::cmp::PartialEq, memfit::plan::Budget: std::default::Default, memfit::plan::Budget: std::fmt::Debug, memfit::plan::Budget: std::marker::Copy, memfit::plan::Budget: std::marker::Send, memfit::plan::Budget: std::marker::Sync, memfit::plan::Budget: std::marker::Unpin, memfit::plan::Budget: std::panic::RefUnwindSafe, memfit::plan::Budget: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod plan_Device {
    use super::*;
    fn fields<>(value: memfit::plan::Device) { match value { memfit::plan::Device { name: _name, apple: _apple, capability: _capability, total_bytes: _total_bytes, free_bytes: _free_bytes, unified: _unified, .. } => { let _: Type<std::string::String> = type_of(&_name); let _: Type<bool> = type_of(&_apple); let _: Type<std::option::Option<memfit::gpu::Capability>> = type_of(&_capability); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_total_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_free_bytes); let _: Type<bool> = type_of(&_unified); } } }
    fn traits<>() where memfit::plan::Device: serde::de::DeserializeOwned, memfit::plan::Device: std::clone::Clone, memfit::plan::Device: std::cmp::Eq, memfit::plan::Device: std::cmp::PartialEq, memfit::plan::Device: std::default::Default, memfit::plan::Device: std::fmt::Debug, memfit::plan::Device: std::marker::Send, memfit::plan::Device: std::marker::Sync, memfit::plan::Device: std::marker::Unpin, memfit::plan::Device: std::panic::RefUnwindSafe, memfit::plan::Device: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod plan_Machine {
    use super::*;
    fn fields<>(value: memfit::plan::Machine) { match value { memfit::plan::Machine { ram: _ram, gpus: _gpus, flash_attention: _flash_attention, .. } => { let _: Type<memfit::host::Memory> = type_of(&_ram); let _: Type<std::vec::Vec<memfit::plan::Device>> = type_of(&_gpus); let _: Type<std::option::Option<std::string::String>> = type_of(&_flash_attention); } } }
    fn here<>() -> memfit::Result<memfit::plan::Machine> { memfit::plan::Machine::here() }
    fn with_cards<>(_0: & memfit::gpu::Cards) -> memfit::Result<memfit::plan::Machine> { memfit::plan::Machine::with_cards(_0) }
    fn traits<>() where memfit::plan::Machine: std::clone::Clone, memfit::plan::Machine: std::cmp::Eq, memfit::plan::Machine: std::cmp::PartialEq, memfit::plan::Machine: std::fmt::Debug, memfit::plan::Machine: std::marker::Send, memfit::plan::Machine: std::marker::Sync, memfit::plan::Machine: std::marker::Unpin, memfit::plan::Machine: std::panic::RefUnwindSafe, memfit::plan::Machine: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod plan_Place {
    use super::*;
    fn fields<>(value: memfit::plan::Place) { match value { memfit::plan::Place::Gpu { 0: _0, .. } => { let _: Type<usize> = type_of(&_0); let _ = memfit::plan::Place::Gpu { 0: _0,  }; } memfit::plan::Place::Mps { .. } => { let _ = memfit::plan::Place::Mps {  }; } memfit::plan::Place::Cpu { .. } => { let _ = memfit::plan::Place::Cpu {  }; } _ => {} } }
    fn traits<>() where memfit::plan::Place: std::clone::Clone, memfit::plan::Place: std::cmp::Eq, memfit::plan::Place: std::cmp::PartialEq, memfit::plan::Place: std::fmt::Debug, memfit::plan::Place: std::fmt::Display, memfit::plan::Place: std::marker::Copy, memfit::plan::Place: std::marker::Send, memfit::plan::Place: std::marker::Sync, memfit::plan::Place: std::marker::Unpin, memfit::plan::Place: std::panic::RefUnwindSafe, memfit::plan::Place: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod plan_Plan {
    use super::*;
    fn fields<>(value: memfit::plan::Plan) { match value { memfit::plan::Plan { format: _format, machine: _machine, precision: _precision, attention: _attention, activation_checkpointing: _activation_checkpointing, accumulation_steps: _accumulation_steps, max_memory: _max_memory, reasons: _reasons, caveats: _caveats, .. } => { let _: Type<u32> = type_of(&_format); let _: Type<std::string::String> = type_of(&_machine); let _: Type<memfit::plan::Precision> = type_of(&_precision); let _: Type<memfit::plan::Attention> = type_of(&_attention); let _: Type<bool> = type_of(&_activation_checkpointing); let _: Type<u64> = type_of(&_accumulation_steps); let _: Type<std::vec::Vec<(memfit::plan::Place,memfit::Bytes,)>> = type_of(&_max_memory); let _: Type<memfit::plan::Reasons> = type_of(&_reasons); let _: Type<std::vec::Vec<memfit::Caveat>> = type_of(&_caveats); } } }
    fn traits<>() where memfit::plan::Plan: serde::Serialize, memfit::plan::Plan: std::clone::Clone, memfit::plan::Plan: std::cmp::PartialEq, memfit::plan::Plan: std::fmt::Debug, memfit::plan::Plan: std::marker::Send, memfit::plan::Plan: std::marker::Sync, memfit::plan::Plan: std::marker::Unpin, memfit::plan::Plan: std::panic::RefUnwindSafe, memfit::plan::Plan: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod plan_Precision {
    use super::*;
    fn fields<>(value: memfit::plan::Precision) { match value { memfit::plan::Precision::Bf16 { .. } => { let _ = memfit::plan::Precision::Bf16 {  }; } memfit::plan::Precision::Fp16 { .. } => { let _ = memfit::plan::Precision::Fp16 {  }; } memfit::plan::Precision::Fp32 { .. } => { let _ = memfit::plan::Precision::Fp32 {  }; } _ => {} } }
    fn traits<>() where memfit::plan::Precision: serde::Serialize, memfit::plan::Precision: std::clone::Clone, memfit::plan::Precision: std::cmp::Eq, memfit::plan::Precision: std::cmp::PartialEq, memfit::plan::Precision: std::fmt::Debug, memfit::plan::Precision: std::fmt::Display, memfit::plan::Precision: std::marker::Copy, memfit::plan::Precision: std::marker::Send, memfit::plan::Precision: std::marker::Sync, memfit::plan::Precision: std::marker::Unpin, memfit::plan::Precision: std::panic::RefUnwindSafe, memfit::plan::Precision: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod plan_Reasons {
    use super::*;
    fn fields<>(value: memfit::plan::Reasons) { match value { memfit::plan::Reasons { precision: _precision, attention: _attention, activation_checkpointing: _activation_checkpointing, accumulation_steps: _accumulation_steps, max_memory: _max_memory, .. } => { let _: Type<std::string::String> = type_of(&_precision); let _: Type<std::string::String> = type_of(&_attention); let _: Type<std::string::String> = type_of(&_activation_checkpointing); let _: Type<std::string::String> = type_of(&_accumulation_steps); let _: Type<std::string::String> = type_of(&_max_memory); } } }
    fn traits<>() where memfit::plan::Reasons: serde::Serialize, memfit::plan::Reasons: std::clone::Clone, memfit::plan::Reasons: std::cmp::Eq, memfit::plan::Reasons: std::cmp::PartialEq, memfit::plan::Reasons: std::fmt::Debug, memfit::plan::Reasons: std::marker::Send, memfit::plan::Reasons: std::marker::Sync, memfit::plan::Reasons: std::marker::Unpin, memfit::plan::Reasons: std::panic::RefUnwindSafe, memfit::plan::Reasons: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod plan_flash_attention_on_path {
    use super::*;
    fn flash_attention_on_path<>() -> std::option::Option<std::string::String> { memfit::plan::flash_attention_on_path() }
}
#[rustfmt::skip]
mod plan_plan {
    use super::*;
    fn plan<>(_0: & memfit::plan::Machine, _1: memfit::plan::Budget) -> memfit::Result<memfit::plan::Plan> { memfit::plan::plan(_0, _1) }
}
#[rustfmt::skip]
mod plan_split_batch {
    use super::*;
    fn split_batch<>(_0: u64, _1: u64) -> (u64,u64,) { memfit::plan::split_batch(_0, _1) }
}
#[rustfmt::skip]
mod pressure_Guard {
    use super::*;
    fn fields<>(value: memfit::pressure::Guard) { match value { memfit::pressure::Guard { .. } => {  } } }
    fn new<>(_0: f64) -> memfit::Result<memfit::pressure::Guard> { memfit::pressure::Guard::new(_0) }
    fn due<'this, 'a>(this: &'this mut memfit::pressure::Guard, _1: &'a [memfit::pressure::Level], _2: std::time::Duration) -> std::option::Option<&'a memfit::pressure::Level> { memfit::pressure::Guard::due(this, _1, _2) }
    fn freed<'this>(this: &'this mut memfit::pressure::Guard, _1: & [memfit::pressure::Level], _2: & [memfit::pressure::Level], _3: std::time::Duration) { memfit::pressure::Guard::freed(this, _1, _2, _3) }
    fn traits<>() where memfit::pressure::Guard: std::clone::Clone, memfit::pressure::Guard: std::fmt::Debug, memfit::pressure::Guard: std::marker::Send, memfit::pressure::Guard: std::marker::Sync, memfit::pressure::Guard: std::marker::Unpin, memfit::pressure::Guard: std::panic::RefUnwindSafe, memfit::pressure::Guard: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod pressure_Level {
    use super::*;
    fn fields<>(value: memfit::pressure::Level) { match value { memfit::pressure::Level { name: _name, used: _used, cached: _cached, total: _total, .. } => { let _: Type<std::string::String> = type_of(&_name); let _: Type<memfit::Bytes> = type_of(&_used); let _: Type<memfit::Bytes> = type_of(&_cached); let _: Type<memfit::Bytes> = type_of(&_total); let _ = memfit::pressure::Level { name: _name, used: _used, cached: _cached, total: _total,  }; } } }
    fn traits<>() where memfit::pressure::Level: std::clone::Clone, memfit::pressure::Level: std::cmp::Eq, memfit::pressure::Level: std::cmp::PartialEq, memfit::pressure::Level: std::fmt::Debug, memfit::pressure::Level: std::marker::Send, memfit::pressure::Level: std::marker::Sync, memfit::pressure::Level: std::marker::Unpin, memfit::pressure::Level: std::panic::RefUnwindSafe, memfit::pressure::Level: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod record_Device {
    use super::*;
    fn fields<>(value: memfit::record::Device) { match value { memfit::record::Device { name: _name, is_virtual: _is_virtual, capacity_bytes: _capacity_bytes, .. } => { let _: Type<std::string::String> = type_of(&_name); let _: Type<bool> = type_of(&_is_virtual); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_capacity_bytes); } } }
    fn traits<>() where memfit::record::Device: serde::Serialize, memfit::record::Device: serde::de::DeserializeOwned, memfit::record::Device: std::clone::Clone, memfit::record::Device: std::cmp::Eq, memfit::record::Device: std::cmp::PartialEq, memfit::record::Device: std::fmt::Debug, memfit::record::Device: std::marker::Send, memfit::record::Device: std::marker::Sync, memfit::record::Device: std::marker::Unpin, memfit::record::Device: std::panic::RefUnwindSafe, memfit::record::Device: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod record_Entry {
    use super::*;
    fn fields<>(value: memfit::record::Entry) { match value { memfit::record::Entry::Start { 0: _0, .. } => { let _: Type<memfit::record::Start> = type_of(&_0); let _ = memfit::record::Entry::Start { 0: _0,  }; } memfit::record::Entry::Sample { 0: _0, .. } => { let _: Type<memfit::record::Sample> = type_of(&_0); let _ = memfit::record::Entry::Sample { 0: _0,  }; } memfit::record::Entry::Step { seconds: _seconds, step: _step, .. } => { let _: Type<f64> = type_of(&_seconds); let _: Type<u64> = type_of(&_step); let _ = memfit::record::Entry::Step { seconds: _seconds, step: _step,  }; } memfit::record::Entry::Label { seconds: _seconds, text: _text, rank: _rank, .. } => { let _: Type<f64> = type_of(&_seconds); let _: Type<std::string::String> = type_of(&_text); let _: Type<std::option::Option<u32>> = type_of(&_rank); let _ = memfit::record::Entry::Label { seconds: _seconds, text: _text, rank: _rank,  }; } memfit::record::Entry::End { result: _result, .. } => { let _: Type<std::boxed::Box<memfit::job::Run>> = type_of(&_result); let _ = memfit::record::Entry::End { result: _result,  }; } memfit::record::Entry::Unknown { .. } => { let _ = memfit::record::Entry::Unknown {  }; } _ => {} } }
    fn traits<>() where memfit::record::Entry: serde::Serialize, memfit::record::Entry: serde::de::DeserializeOwned, memfit::record::Entry: std::clone::Clone, memfit::record::Entry: std::cmp::PartialEq, memfit::record::Entry: std::fmt::Debug, memfit::record::Entry: std::marker::Send, memfit::record::Entry: std::marker::Sync, memfit::record::Entry: std::marker::Unpin, memfit::record::Entry: std::panic::RefUnwindSafe, memfit::record::Entry: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod record_GpuSample {
    use super::*;
    fn fields<>(value: memfit::record::GpuSample) { match value { memfit::record::GpuSample { index: _index, allocated_bytes: _allocated_bytes, reserved_bytes: _reserved_bytes, total_bytes: _total_bytes, .. } => { let _: Type<usize> = type_of(&_index); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_allocated_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_reserved_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_total_bytes); } } }
    fn traits<>() where memfit::record::GpuSample: serde::Serialize, memfit::record::GpuSample: serde::de::DeserializeOwned, memfit::record::GpuSample: std::clone::Clone, memfit::record::GpuSample: std::cmp::Eq, memfit::record::GpuSample: std::cmp::PartialEq, memfit::record::GpuSample: std::fmt::Debug, memfit::record::GpuSample: std::marker::Copy, memfit::record::GpuSample: std::marker::Send, memfit::record::GpuSample: std::marker::Sync, memfit::record::GpuSample: std::marker::Unpin, memfit::record::GpuSample: std::panic::RefUnwindSafe, memfit::record::GpuSample: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod record_Sample {
    use super::*;
    fn fields<>(value: memfit::record::Sample) { match value { memfit::record::Sample { seconds: _seconds, host_bytes: _host_bytes, cache_bytes: _cache_bytes, gpus: _gpus, .. } => { let _: Type<f64> = type_of(&_seconds); let _: Type<memfit::Bytes> = type_of(&_host_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_cache_bytes); let _: Type<std::vec::Vec<memfit::record::GpuSample>> = type_of(&_gpus); } } }
    fn traits<>() where memfit::record::Sample: serde::Serialize, memfit::record::Sample: serde::de::DeserializeOwned, memfit::record::Sample: std::clone::Clone, memfit::record::Sample: std::cmp::PartialEq, memfit::record::Sample: std::fmt::Debug, memfit::record::Sample: std::marker::Send, memfit::record::Sample: std::marker::Sync, memfit::record::Sample: std::marker::Unpin, memfit::record::Sample: std::panic::RefUnwindSafe, memfit::record::Sample: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod record_Start {
    use super::*;
    fn fields<>(value: memfit::record::Start) { match value { memfit::record::Start { command: _command, unix_time: _unix_time, node: _node, rank: _rank, limit_bytes: _limit_bytes, host_total_bytes: _host_total_bytes, gpus: _gpus, .. } => { let _: Type<std::vec::Vec<std::string::String>> = type_of(&_command); let _: Type<f64> = type_of(&_unix_time); let _: Type<std::option::Option<std::string::String>> = type_of(&_node); let _: Type<std::option::Option<u32>> = type_of(&_rank); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_limit_bytes); let _: Type<memfit::Bytes> = type_of(&_host_total_bytes); let _: Type<std::vec::Vec<memfit::record::Device>> = type_of(&_gpus); } } }
    fn traits<>() where memfit::record::Start: serde::Serialize, memfit::record::Start: serde::de::DeserializeOwned, memfit::record::Start: std::clone::Clone, memfit::record::Start: std::cmp::PartialEq, memfit::record::Start: std::fmt::Debug, memfit::record::Start: std::marker::Send, memfit::record::Start: std::marker::Sync, memfit::record::Start: std::marker::Unpin, memfit::record::Start: std::panic::RefUnwindSafe, memfit::record::Start: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod record_Writer {
    use super::*;
    fn fields<>(value: memfit::record::Writer) { match value { memfit::record::Writer { .. } => {  } } }
    fn open<>(_0: & std::path::Path) -> memfit::Result<memfit::record::Writer> { memfit::record::Writer::open(_0) }
    fn append<'this>(this: &'this mut memfit::record::Writer, _1: & memfit::record::Entry) -> std::io::Result<()> { memfit::record::Writer::append(this, _1) }
    fn traits<>() where memfit::record::Writer: std::marker::Send, memfit::record::Writer: std::marker::Sync, memfit::record::Writer: std::marker::Unpin, memfit::record::Writer: std::panic::RefUnwindSafe, memfit::record::Writer: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod record_is_record {
    use super::*;
    fn is_record<>(_0: & [u8]) -> bool { memfit::record::is_record(_0) }
}
#[rustfmt::skip]
mod record_read {
    use super::*;
    fn read<>(_0: impl std::io::BufRead, _1: impl std::ops::FnMut(usize, memfit::record::Entry)) -> memfit::Result<usize> { memfit::record::read(_0, _1) }
}
#[rustfmt::skip]
mod report_Chart {
    use super::*;
    fn fields<>(value: memfit::report::Chart) { match value { memfit::report::Chart { place: _place, columns: _columns, seconds: _seconds, .. } => { let _: Type<std::string::String> = type_of(&_place); let _: Type<std::vec::Vec<std::option::Option<memfit::Bytes>>> = type_of(&_columns); let _: Type<f64> = type_of(&_seconds); } } }
    fn traits<>() where memfit::report::Chart: std::clone::Clone, memfit::report::Chart: std::cmp::PartialEq, memfit::report::Chart: std::fmt::Debug, memfit::report::Chart: std::marker::Send, memfit::report::Chart: std::marker::Sync, memfit::report::Chart: std::marker::Unpin, memfit::report::Chart: std::panic::RefUnwindSafe, memfit::report::Chart: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod report_Part {
    use super::*;
    fn fields<>(value: memfit::report::Part) { match value { memfit::report::Part { name: _name, node: _node, file: _file, ranks: _ranks, superseded: _superseded, command: _command, outcome: _outcome, seconds: _seconds, diagnosis: _diagnosis, uses: _uses, result: _result, .. } => { let _: Type<std::string::String> = type_of(&_name); let _: Type<std::option::Option<std::string::String>> = type_of(&_node); let _: Type<std::option::Option<std::string::String>> = type_of(&_file); let _: Type<std::vec::Vec<u32>> = type_of(&_ranks); let _: Type<bool> = type_of(&_superseded); let _: Type<std::vec::Vec<std::string::String>> = type_of(&_command); let _: Type<std::option::Option<memfit::job::Outcome>> = type_of(&_outcome); let _: Type<f64> = type_of(&_seconds); let _: Type<memfit::diagnose::Diagnosis> = type_of(&_diagnosis); let _: Type<std::vec::Vec<memfit::report::Use>> = type_of(&_uses); let _: Type<std::option::Option<memfit::job::Run>> = type_of(&_result); } } }
    fn ranks_text<'this>(this: &'this memfit::report::Part) -> std::string::String { memfit::report::Part::ranks_text(this) }
    fn tightest<'this>(this: &'this memfit::report::Part) -> std::option::Option<&'this memfit::report::Use> { memfit::report::Part::tightest(this) }
    fn traits<>() where memfit::report::Part: serde::Serialize, memfit::report::Part: std::clone::Clone, memfit::report::Part: std::cmp::PartialEq, memfit::report::Part: std::fmt::Debug, memfit::report::Part: std::marker::Send, memfit::report::Part: std::marker::Sync, memfit::report::Part: std::marker::Unpin, memfit::report::Part: std::panic::RefUnwindSafe, memfit::report::Part: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod report_Report {
    use super::*;
    fn fields<>(value: memfit::report::Report) { match value { memfit::report::Report { .. } => {  } } }
    fn take_in<'this>(this: &'this mut memfit::report::Report, _1: & memfit::record::Entry) { memfit::report::Report::take_in(this, _1) }
    fn read<'this>(this: &'this mut memfit::report::Report, _1: std::option::Option<& str>, _2: impl std::io::Read) -> memfit::Result<()> { memfit::report::Report::read(this, _1, _2) }
    fn leave_out<'this>(this: &'this mut memfit::report::Report, _1: & str, _2: & memfit::Error) { memfit::report::Report::leave_out(this, _1, _2) }
    fn summary<'this>(this: &'this memfit::report::Report) -> memfit::report::Summary { memfit::report::Report::summary(this) }
    fn chart<'this>(this: &'this memfit::report::Report, _1: usize) -> std::option::Option<memfit::report::Chart> { memfit::report::Report::chart(this, _1) }
    fn html<'this>(this: &'this memfit::report::Report) -> std::string::String { memfit::report::Report::html(this) }
    fn traits<>() where memfit::report::Report: std::clone::Clone, memfit::report::Report: std::convert::From<memfit::fit::Fit>, memfit::report::Report: std::default::Default, memfit::report::Report: std::fmt::Debug, memfit::report::Report: std::marker::Send, memfit::report::Report: std::marker::Sync, memfit::report::Report: std::marker::Unpin, memfit::report::Report: std::panic::RefUnwindSafe, memfit::report::Report: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod report_Summary {
    use super::*;
    fn fields<>(value: memfit::report::Summary) { match value { memfit::report::Summary { format: _format, outcome: _outcome, headline: _headline, detail: _detail, tightest: _tightest, missing_ranks: _missing_ranks, runs: _runs, search: _search, caveats: _caveats, .. } => { let _: Type<u32> = type_of(&_format); let _: Type<std::option::Option<memfit::job::Outcome>> = type_of(&_outcome); let _: Type<std::string::String> = type_of(&_headline); let _: Type<std::string::String> = type_of(&_detail); let _: Type<std::option::Option<memfit::report::Tightest>> = type_of(&_tightest); let _: Type<std::vec::Vec<u32>> = type_of(&_missing_ranks); let _: Type<std::vec::Vec<memfit::report::Part>> = type_of(&_runs); let _: Type<std::option::Option<memfit::fit::Fit>> = type_of(&_search); let _: Type<std::vec::Vec<memfit::Caveat>> = type_of(&_caveats); } } }
    fn deciding<'this>(this: &'this memfit::report::Summary) -> std::option::Option<&'this memfit::report::Part> { memfit::report::Summary::deciding(this) }
    fn current<'this>(this: &'this memfit::report::Summary) -> impl std::iter::Iterator<Item = &'this memfit::report::Part> { memfit::report::Summary::current(this) }
    fn is_complete<'this>(this: &'this memfit::report::Summary) -> bool { memfit::report::Summary::is_complete(this) }
    fn traits<>() where memfit::report::Summary: serde::Serialize, memfit::report::Summary: std::clone::Clone, memfit::report::Summary: std::cmp::PartialEq, memfit::report::Summary: std::fmt::Debug, memfit::report::Summary: std::marker::Send, memfit::report::Summary: std::marker::Sync, memfit::report::Summary: std::marker::Unpin, memfit::report::Summary: std::panic::RefUnwindSafe, memfit::report::Summary: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod report_Tightest {
    use super::*;
    fn fields<>(value: memfit::report::Tightest) { match value { memfit::report::Tightest { run: _run, node: _node, file: _file, memory: _memory, .. } => { let _: Type<usize> = type_of(&_run); let _: Type<std::option::Option<std::string::String>> = type_of(&_node); let _: Type<std::option::Option<std::string::String>> = type_of(&_file); let _: Type<memfit::report::Use> = type_of(&_memory); } } }
    fn traits<>() where memfit::report::Tightest: serde::Serialize, memfit::report::Tightest: std::clone::Clone, memfit::report::Tightest: std::cmp::PartialEq, memfit::report::Tightest: std::fmt::Debug, memfit::report::Tightest: std::marker::Send, memfit::report::Tightest: std::marker::Sync, memfit::report::Tightest: std::marker::Unpin, memfit::report::Tightest: std::panic::RefUnwindSafe, memfit::report::Tightest: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod report_Use {
    use super::*;
    fn fields<>(value: memfit::report::Use) { match value { memfit::report::Use { resource: _resource, gpu: _gpu, rank: _rank, peak_bytes: _peak_bytes, capacity_bytes: _capacity_bytes, room_bytes: _room_bytes, .. } => { let _: Type<memfit::diagnose::Resource> = type_of(&_resource); let _: Type<std::option::Option<usize>> = type_of(&_gpu); let _: Type<std::option::Option<u32>> = type_of(&_rank); let _: Type<memfit::Bytes> = type_of(&_peak_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_capacity_bytes); let _: Type<std::option::Option<memfit::Bytes>> = type_of(&_room_bytes); } } }
    fn fullness<'this>(this: &'this memfit::report::Use) -> f64 { memfit::report::Use::fullness(this) }
    fn place<'this>(this: &'this memfit::report::Use) -> std::string::String { memfit::report::Use::place(this) }
    fn traits<>() where memfit::report::Use: serde::Serialize, memfit::report::Use: std::clone::Clone, memfit::report::Use: std::cmp::PartialEq, memfit::report::Use: std::fmt::Debug, memfit::report::Use: std::marker::Send, memfit::report::Use: std::marker::Sync, memfit::report::Use: std::marker::Unpin, memfit::report::Use: std::panic::RefUnwindSafe, memfit::report::Use: std::panic::UnwindSafe {}
}
#[rustfmt::skip]
mod status {
    use super::*;
    fn status<>() -> memfit::Result<memfit::Status> { memfit::status() }
}
#[rustfmt::skip]
mod text_printable {
    use super::*;
    fn printable<>(_0: & str) -> std::string::String { memfit::text::printable(_0) }
}
#[rustfmt::skip]
mod text_shell_line {
    use super::*;
    fn shell_line<S: std::convert::AsRef<str>>(_0: & [S]) -> std::string::String { memfit::text::shell_line(_0) }
}
