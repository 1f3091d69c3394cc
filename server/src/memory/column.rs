use super::hints::{HUGE_PAGE, prefer_huge_pages, prefetch};

/// Past its first small sizes, a buffer reserves at least this much address space at a time.
/// Allocators give a block so large a mapping of its own, which takes no memory until it is
/// written and grows without a copy.
const RESERVE_BYTES: usize = 40 << 20;
const SMALL_BYTES: usize = 128 << 10;
/// Room for what the allocator puts in a mapping besides the block.
const ALLOCATOR_BYTES: usize = 256;

/// Lengthens a buffer that may become huge.
pub(super) fn lengthen<T: Clone + Default>(items: &mut Vec<T>, length: usize) {
    let has_moved = length > items.capacity() && length * size_of::<T>() > SMALL_BYTES;
    if has_moved {
        let bytes = length * size_of::<T>();
        // Only a mapping of whole huge pages keeps them when it moves.
        let mapping = (bytes + RESERVE_BYTES.max(bytes / 8)).next_multiple_of(HUGE_PAGE);
        items.reserve_exact((mapping - ALLOCATOR_BYTES) / size_of::<T>() - items.len());
    }
    let before = size_of_val(&items[..]);
    items.resize(length, T::default());
    prefer_huge_pages(items, if has_moved { 0 } else { before });
}

/// An array without end in which every item starts as the default.
#[derive(Debug, Default)]
pub struct Column<T>(Vec<T>);

impl<T: Copy + Default> Column<T> {
    #[inline(always)]
    pub fn get(&self, index: u32) -> T {
        self.0.get(index as usize).copied().unwrap_or_default()
    }

    #[inline(always)]
    pub fn prefetch(&self, index: u32) {
        prefetch(self.0.as_ptr().wrapping_add(index as usize));
    }

    /// Takes time in proportion to how far `index` is past any used before.
    #[inline(always)]
    pub fn get_mut(&mut self, index: u32) -> &mut T {
        if index as usize >= self.0.len() {
            self.grow(index as usize);
        }
        &mut self.0[index as usize]
    }

    #[cold]
    fn grow(&mut self, index: usize) {
        lengthen(&mut self.0, index + 1 + index.min(256));
    }

    /// An index from which on every item is the default.
    pub fn end(&self) -> u32 {
        self.0.len().try_into().unwrap_or(u32::MAX)
    }
}
