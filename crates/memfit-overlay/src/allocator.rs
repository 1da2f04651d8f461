//! An allocator with no locks. `open` is called from signal handlers, between `fork` and `exec`,
//! and by jemalloc and tcmalloc as they start, and `malloc` would deadlock in each.

use std::{
    alloc::{GlobalAlloc, Layout},
    cell::UnsafeCell,
    ptr,
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
};

const ALIGNMENT: usize = 64;

/// `WORDS` times 64 blocks of `SIZE` bytes. A page costs RAM only once it has been used.
#[repr(C, align(64))]
struct Pool<const SIZE: usize, const WORDS: usize> {
    blocks: UnsafeCell<[[[u8; SIZE]; 64]; WORDS]>,
    taken: [AtomicU64; WORDS],
}

// SAFETY: a block belongs to whoever set its bit.
unsafe impl<const SIZE: usize, const WORDS: usize> Sync for Pool<SIZE, WORDS> {}

impl<const SIZE: usize, const WORDS: usize> Pool<SIZE, WORDS> {
    const fn new() -> Self {
        Self {
            blocks: UnsafeCell::new([[[0; SIZE]; 64]; WORDS]),
            taken: [const { AtomicU64::new(0) }; WORDS],
        }
    }

    fn take(&self, size: usize) -> Option<*mut u8> {
        self.taken.iter().enumerate().filter(|_| size <= SIZE).find_map(|(word, taken)| {
            let with_one_more = |bits: u64| (bits != u64::MAX).then(|| bits | (bits + 1));
            let bit = taken.fetch_update(Acquire, Relaxed, with_one_more).ok()?.trailing_ones();
            Some(self.blocks.get().cast::<u8>().wrapping_add((word * 64 + bit as usize) * SIZE))
        })
    }

    /// Says whether the block was this pool's.
    fn give_back(&self, block: *mut u8) -> bool {
        let index = (block as usize).wrapping_sub(self.blocks.get() as usize) / SIZE;
        let taken = self.taken.get(index / 64);
        taken.map(|taken| taken.fetch_and(!(1 << (index % 64)), Release)).is_some()
    }
}

static SHORT: Pool<256, 32> = Pool::new();
static LONG: Pool<4096, 4> = Pool::new();
/// For listings.
static LARGE: Pool<{ 32 << 10 }, 1> = Pool::new();

struct Allocator;

// SAFETY: blocks are aligned to ALIGNMENT and mappings to a page, and each has one owner at a time.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let size = layout.size();
        if layout.align() > ALIGNMENT {
            return ptr::null_mut();
        }
        SHORT.take(size).or_else(|| LONG.take(size)).or_else(|| LARGE.take(size)).unwrap_or_else(
            || {
                let (rights, kind) =
                    (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
                // SAFETY: a new mapping, at an address of the kernel's choice.
                let mapped = unsafe { libc::mmap(ptr::null_mut(), size, rights, kind, -1, 0) };
                if mapped == libc::MAP_FAILED { ptr::null_mut() } else { mapped.cast() }
            },
        )
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !(SHORT.give_back(block) || LONG.give_back(block) || LARGE.give_back(block)) {
            // SAFETY: what is in no pool was mapped by `alloc`, with this size.
            unsafe { libc::munmap(block.cast(), layout.size()) };
        }
    }
}

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;
