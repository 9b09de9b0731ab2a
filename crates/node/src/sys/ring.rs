//! Memory through which a forked child hands large pieces of output to its parent. A socket would copy each of them
//! twice more, and find new pages for it.
//!
//! The child says over its link how long each piece is, and the parent takes the pieces in that order.

use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering};

/// It holds more than a shepherd's credit. Only the pages that are used take memory.
const CAPACITY: usize = 2 << 20;

/// The bytes that have ever been put in and taken out. One side alone changes each.
#[repr(C, align(64))]
struct Counts {
    put: AtomicUsize,
    taken: AtomicUsize,
}

const LENGTH: usize = size_of::<Counts>() + CAPACITY;

/// After a fork, one process may put and the other may take.
#[derive(Debug)]
pub struct Ring(NonNull<Counts>);

impl Ring {
    pub fn new() -> Option<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so no memory that is in use is touched.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), LENGTH, access, libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1, 0) };
        NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED).map(Self)
    }

    fn counts(&self) -> &Counts {
        // SAFETY: the mapping is aligned and lives as long as `self`, and zeros are valid counts.
        unsafe { self.0.as_ref() }
    }

    /// Where the `length` bytes from `position` on lie: a run up to the ring's end, and one from its start.
    fn runs(&self, position: usize, length: usize) -> [(*mut u8, usize); 2] {
        let start = self.0.as_ptr().wrapping_add(1).cast::<u8>();
        let offset = position % CAPACITY;
        let first = length.min(CAPACITY - offset);
        [(start.wrapping_add(offset), first), (start, length - first)]
    }

    /// False if there is no room.
    pub fn put(&self, mut bytes: &[u8]) -> bool {
        let put = self.counts().put.load(Ordering::Relaxed);
        let end = put + bytes.len();
        if end - self.counts().taken.load(Ordering::Acquire) > CAPACITY {
            return false;
        }
        for (place, length) in self.runs(put, bytes.len()) {
            // SAFETY: the run lies in the mapping, in a part that the other side has taken and reads no more.
            unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), place, length) };
            bytes = &bytes[length..];
        }
        self.counts().put.store(end, Ordering::Release);
        true
    }

    /// `None` if so much has not been put.
    pub fn take(&self, length: usize) -> Option<Vec<u8>> {
        let taken = self.counts().taken.load(Ordering::Relaxed);
        if length > CAPACITY || taken + length > self.counts().put.load(Ordering::Acquire) {
            return None;
        }
        let mut bytes = Vec::with_capacity(length);
        for (place, length) in self.runs(taken, length) {
            // SAFETY: the run lies in the mapping, in a part that the other side has filled and leaves alone.
            bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(place, length) });
        }
        self.counts().taken.store(taken + length, Ordering::Release);
        Some(bytes)
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no reference into it outlives `self`.
        unsafe { libc::munmap(self.0.as_ptr().cast(), LENGTH) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_come_out_whole_across_the_end_and_none_overwrites_another() {
        let ring = Ring::new().unwrap();
        let piece = |seed: usize| Vec::from_iter((0..CAPACITY * 2 / 5).map(|at| (at % 251 + seed) as u8));
        assert!(ring.put(&piece(0)));
        for seed in 0..6 {
            assert!(ring.put(&piece(seed + 1)) && !ring.put(&piece(9)));
            assert!(ring.take(CAPACITY * 2 / 5) == Some(piece(seed)));
        }
        assert_eq!(ring.take(CAPACITY / 2), None);
    }
}
