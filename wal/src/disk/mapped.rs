//! The crate's only `unsafe`.

use std::{fs::File, io, path::Path};

use bytes::Bytes;
use memmap2::Mmap;

#[allow(unsafe_code)]
pub(super) fn map(path: &Path) -> io::Result<Bytes> {
    // SAFETY: the mapping is read-only, callers map only files that they are not changing, and
    // the data directory's lock keeps other Plaudit processes from changing them.
    let mapping = unsafe { Mmap::map(&File::open(path)?)? };
    Ok(Bytes::from_owner(mapping))
}
