//! Splits CSV into rows of cells, in one buffer, and knows the line on which each row starts.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, bail};
use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::{ROW_BYTES, START_BYTES, Separator};

/// As many as a spreadsheet has.
const ROW_CELLS: usize = 16_384;

pub struct Cells<'a> {
    input: BufReader<Box<dyn Read + 'a>>,
    parser: Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    pub width: usize,
    pub line: u64,
}

impl<'a> Cells<'a> {
    pub fn new(input: impl Read + 'a, separator: &Separator) -> Self {
        // With the line end, only an open quote can carry a row to the end of the input.
        let (input, separator) = separator.as_one_byte(input.chain(&b"\n"[..]));
        Self {
            input: BufReader::with_capacity(START_BYTES, input),
            parser: ReaderBuilder::new().delimiter(separator).build(),
            bytes: vec![0; ROW_BYTES],
            ends: vec![0; ROW_CELLS],
            width: 0,
            line: 0,
        }
    }

    /// Moves to the next row that is not blank, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        while self.skip_line_ends()? {
            // The parser counts only line feeds, and some files have none.
            self.line = self.parser.line().max(self.line + 1);
            self.read_row()?;
            if !self.is_blank_from(0) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Empty past the row's end.
    #[inline]
    pub fn get(&self, position: usize) -> &[u8] {
        match position {
            _ if position >= self.width => &[],
            0 => &self.bytes[..self.ends[0]],
            _ => &self.bytes[self.ends[position - 1]..self.ends[position]],
        }
    }

    pub fn is_blank_from(&self, position: usize) -> bool {
        (position..self.width).all(|position| self.get(position).trim_ascii().is_empty())
    }

    pub fn texts(&self) -> Vec<String> {
        (0..self.width).map(|position| String::from_utf8_lossy(self.get(position)).into()).collect()
    }

    fn skip_line_ends(&mut self) -> Result<bool> {
        while let Some(&byte) = self.input.fill_buf()?.first() {
            match byte {
                b'\n' => self.parser.set_line(self.parser.line() + 1),
                b'\r' => {}
                _ => return Ok(true),
            }
            self.input.consume(1);
        }
        Ok(false)
    }

    fn read_row(&mut self) -> Result<()> {
        let mut filled = 0;
        self.width = 0;
        loop {
            let input = self.input.fill_buf()?;
            if input.is_empty() {
                bail!("line {}: a quote is never closed", self.line);
            }
            let (result, read, written, ended) = self.parser.read_record(
                input,
                &mut self.bytes[filled..],
                &mut self.ends[self.width..],
            );
            self.input.consume(read);
            (filled, self.width) = (filled + written, self.width + ended);
            match result {
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::Record | ReadRecordResult::End => return Ok(()),
                ReadRecordResult::OutputFull | ReadRecordResult::OutputEndsFull => {
                    bail!("line {}: the row is too long, or a quote is never closed", self.line)
                }
            }
        }
    }
}
