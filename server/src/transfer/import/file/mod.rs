//! Files and standard input.

mod cells;
mod json_lines;
mod rows;
mod separator;
mod table;

use std::io::{BufReader, Cursor, Read};

use anyhow::{Context, Result, ensure};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{Loader, Reading};
use separator::Separator;

/// How far into a file its header may be, and the size of a read.
const START_BYTES: usize = 64 << 10;

/// The longest row. It keeps a quote that is never closed from filling the memory.
const ROW_BYTES: usize = 1 << 20;

const GZIP: &[u8] = b"\x1f\x8b";

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Files")]
pub struct FileOptions {
    /// What stands between cells, if it is not a comma, semicolon, tab, bar or ::
    #[arg(long, value_name = "TEXT")]
    separator: Option<Separator>,
    /// The encoding of a file that is not UTF-8 and has no byte-order mark, such as windows-1252
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// Drop the spaces around ids
    #[arg(long)]
    trim: bool,
    /// Take ids as they are, even if they look damaged
    #[arg(long)]
    exact_ids: bool,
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
    ensure!(
        !start.starts_with(GZIP),
        "it is compressed; pipe it in, as in zcat FILE | plaudit import -"
    );
    let is_array = start
        .trim_ascii_start()
        .strip_prefix(b"[")
        .is_some_and(|it| it.trim_ascii_start().starts_with(b"{"));
    ensure!(!is_array, "it is a JSON array; make it JSON Lines, with one object on each line");
    let input = Cursor::new(&start).chain(text);
    if start.trim_ascii_start().starts_with(b"{") {
        json_lines::import(BufReader::with_capacity(START_BYTES, input), reading, loader).await
    } else {
        table::import(&start, input, reading, loader).await
    }
}
