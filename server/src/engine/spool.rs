//! An export, in a file without a name. The scan runs at full speed, however slow its reader is.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use plaudit_protocol::{EventCursor, Refusal, Replies};

use crate::state::Corrections;

#[derive(Debug)]
pub struct Spool {
    file: File,
    /// Where each page starts, and the last ends.
    offsets: Vec<u64>,
    pub(super) corrections: Corrections,
    pub cursor: EventCursor,
}

impl Spool {
    pub(super) fn create(dir: &Path) -> io::Result<Self> {
        let (file, corrections) = (tempfile::tempfile_in(dir)?, Corrections::default());
        Ok(Self { file, offsets: vec![0], corrections, cursor: EventCursor::default() })
    }

    pub(super) fn with_pages(mut self, pages: &[Vec<u8>]) -> io::Result<Self> {
        for page in pages {
            self.file.write_all(page)?;
            self.offsets.push(self.offsets[self.offsets.len() - 1] + page.len() as u64);
        }
        Ok(self)
    }

    pub fn pages(&self) -> u64 {
        self.offsets.len() as u64 - 1
    }

    pub fn reply(&self, page: u64, replies: &mut Replies) -> Result<(), Refusal> {
        let Some(&[start, end, ..]) = self.offsets.get(page as usize..) else {
            return Err(Refusal::err(format_args!("page must be below {}", self.pages())));
        };
        let mut bytes = vec![0; (end - start) as usize];
        self.file.read_exact_at(&mut bytes, start).map_err(Refusal::err)?;
        self.corrections.reply(page, &bytes, replies).map_err(Refusal::err)
    }
}
