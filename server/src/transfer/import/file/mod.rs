//! Files and standard input.

mod cells;
mod columns;
mod json_lines;
mod rows;
mod table;

use std::io::{BufReader, Cursor, Read};

use anyhow::{Context, Result, ensure};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{Loader, Reading};
pub use columns::Choice;

/// How far into a file its header may be, and the size of a read.
const START_BYTES: usize = 64 << 10;

/// The longest row. It keeps a quote that is never closed from filling the memory.
const ROW_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Files")]
pub struct FileOptions {
    /// Which column holds the kind, target, user, time, created, status or count: its name, its
    /// number in a file without a header, or nothing for none
    #[arg(long, value_name = "user=A,target=B,time=C", value_delimiter = ',')]
    pub columns: Vec<Choice>,
    /// The character between cells, if it is not a comma, semicolon, tab or bar
    #[arg(long, value_name = "CHARACTER", value_parser = table::separator)]
    separator: Option<u8>,
    /// The encoding of a file that is not UTF-8 and has no byte-order mark, such as windows-1252
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// Drop the spaces around ids
    #[arg(long)]
    trim: bool,
    /// Take ids as they are, even if they look damaged
    #[arg(long)]
    exact_ids: bool,
    /// Load a row whose time is empty at time 0
    #[arg(long)]
    allow_empty_times: bool,
}

fn encoding(name: &str) -> Result<&'static Encoding> {
    Encoding::for_label(name.as_bytes()).context("is not an encoding")
}

pub async fn import(bytes: impl Read, reading: &Reading, loader: &mut Loader) -> Result<()> {
    let mut text = DecodeReaderBytesBuilder::new()
        .encoding(reading.file.encoding)
        .bom_override(true)
        .strip_bom(true)
        .utf8_passthru(true)
        .build(bytes);
    let mut start = Vec::new();
    text.by_ref().take(START_BYTES as u64).read_to_end(&mut start)?;
    ensure!(!start.trim_ascii().is_empty(), "it is empty");
    let input = BufReader::with_capacity(START_BYTES, Cursor::new(&start).chain(text));
    if start.trim_ascii_start().starts_with(b"{") {
        json_lines::import(input, reading, loader).await
    } else {
        table::import(&start, input, reading, loader).await
    }
}
