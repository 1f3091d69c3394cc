//! The crate's only `unsafe`.

/// Starts loading the cache line at `address`. Most of a command's time would otherwise be
/// spent waiting for memory, one miss after another.
///
/// A prefetch holds up later instructions until its address is translated. Dozens of those waits
/// overlap in a loop that does little else, so the first touch of a page gets a loop of its own.
#[inline(always)]
#[allow(unsafe_code)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch of any address has no effect on the program, and SSE is part of x86-64.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    // SAFETY: a prefetch of any address has no effect on the program.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags));
    }
    let _ = address;
}
