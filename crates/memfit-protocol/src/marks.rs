//! The marks that the agent puts on a storage, by which the virtual GPU's gates tell which calls it
//! needn't see.

/// The storage has a value, which means nothing once it is mixed with unknown floats.
pub const EXACT: u32 = 1;
/// It has a guessed value, which may be carried through such a mix.
pub const GUESSED: u32 = 2;
/// It holds weights that a few of their true bytes identify.
pub const SAMPLED: u32 = 4;
/// It is on the CPU, and its pages weren't written.
pub const UNWRITTEN: u32 = 8;
pub const CONTENTS: u32 = EXACT | GUESSED | SAMPLED;
