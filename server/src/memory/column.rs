use super::prefetch::prefetch;

const CHUNK: usize = 1 << 16;

/// An array without end in which every item starts as the default. It is kept in chunks, so
/// growing never copies much and an untouched stretch costs nothing.
#[derive(Debug, Default)]
pub struct Column<T> {
    chunks: Vec<Vec<T>>,
}

impl<T: Copy + Default> Column<T> {
    #[inline(always)]
    fn slot(&self, index: u32) -> Option<&T> {
        self.chunks.get(index as usize / CHUNK)?.get(index as usize % CHUNK)
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> T {
        self.slot(index).copied().unwrap_or_default()
    }

    #[inline(always)]
    pub fn prefetch(&self, index: u32) {
        if let Some(slot) = self.slot(index) {
            prefetch(slot);
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, index: u32) -> &mut T {
        let (chunk, offset) = (index as usize / CHUNK, index as usize % CHUNK);
        if self.slot(index).is_none() {
            self.grow(chunk, offset);
        }
        &mut self.chunks[chunk][offset]
    }

    #[cold]
    fn grow(&mut self, chunk: usize, offset: usize) {
        self.chunks.resize_with(self.chunks.len().max(chunk + 1), Vec::new);
        // Only the first chunk starts small, for the sake of small kinds.
        let length = if chunk == 0 { (offset + 1).next_power_of_two() } else { CHUNK };
        self.chunks[chunk].resize(length, T::default());
    }

    /// An index from which on every item is the default.
    pub fn end(&self) -> u32 {
        let full = self.chunks.len().saturating_sub(1) * CHUNK;
        (full + self.chunks.last().map_or(0, Vec::len)).try_into().unwrap_or(u32::MAX)
    }
}
