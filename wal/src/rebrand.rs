use std::path::Path;

use crate::disk::{Access, Disk};
use crate::error::Doing;
use crate::format::FileHeader;
use crate::{Error, Identity, Result};

/// Makes a copy of a segment or a snapshot belong to another store.
pub fn rebrand(disk: &dyn Disk, path: &Path, identity: Identity) -> Result<()> {
    let (file, mut bytes) =
        (disk.open(path, Access::Write).doing("open", path)?, [0; FileHeader::BYTES]);
    file.read_at(&mut bytes, 0).doing("read", path)?;
    let magic = std::array::from_fn(|position| bytes[position]);
    let header =
        FileHeader::decode(&bytes, magic).map_err(|cause| Error::damaged(path, 0, cause))?;
    file.write_at(&FileHeader { identity, ..header }.encode(magic), 0)
        .and_then(|()| file.sync())
        .doing("write", path)
}
