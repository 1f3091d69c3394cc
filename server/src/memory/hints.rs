//! Hints to the processor and the system: the crate's only `unsafe`.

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

/// Lets the system take back the whole pages within `bytes`, which then hold anything.
#[allow(unsafe_code)]
pub fn discard(bytes: &mut [u8]) {
    let page = rustix::param::page_size();
    let aligned = bytes.as_ptr().align_offset(page).min(bytes.len());
    let (pages, length) = (bytes[aligned..].as_mut_ptr(), (bytes.len() - aligned) / page * page);
    // SAFETY: the range lies within memory that is borrowed exclusively. The call at most sets it
    // to zeros, which are valid bytes.
    #[cfg(target_os = "linux")]
    let _ = unsafe { rustix::mm::madvise(pages.cast(), length, rustix::mm::Advice::LinuxDontNeed) };
    let _ = (pages, length);
}
