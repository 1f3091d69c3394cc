//! What a row of cells means, in CSV and JSON Lines alike.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, bail, ensure};
use plaudit_protocol::quoted;

use crate::transfer::export::{END, START, TRUNCATED, VIEWS};
use crate::transfer::import::columns::{Layout, Role};
use crate::transfer::import::{Item, Loader, Place, Reading, number};
use crate::transfer::spreadsheet::{damage, unguard};

/// How databases write that there is no time.
const NO_TIME: [&str; 6] = ["", "NULL", "null", "\\N", "0000-00-00", "0000-00-00 00:00:00"];

const LIKED: [&str; 10] = ["1", "2", "true", "t", "yes", "y", "like", "liked", "1.0", "2.0"];
const CANCELLED: [&str; 10] =
    ["0", "false", "f", "no", "n", "unlike", "unliked", "cancelled", "canceled", "0.0"];

/// How ids are written in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ids {
    Exact,
    /// Perhaps changed by a spreadsheet.
    Plain,
    /// Like `Plain`, and spaces around them are only layout.
    Padded,
    /// As in an export.
    Guarded,
}

pub struct Row<'a, F> {
    pub reading: &'a Reading,
    pub layout: &'a Layout,
    pub ids: Ids,
    /// Gives the cell at a position.
    pub cell: F,
}

impl<'a, F: Fn(usize) -> &'a [u8]> Row<'a, F> {
    fn item(&self) -> Result<Item<'a>> {
        if self.bytes(Role::Target).is_empty() && !self.bytes(Role::Standing).is_empty() {
            return Ok(Item::Standing {
                user: self.id(Role::User)?,
                standing: self.parsed(Role::Standing, |text| Ok(text.parse()?))?,
                until: self.time(Role::Until)?,
            });
        }
        let (kind, target) = (self.kind()?, self.id(Role::Target)?);
        if self.layout.has(Role::Count) && self.bytes(Role::User).is_empty() {
            let is_views = self.is_type(VIEWS) && self.layout.has(Role::Sketch);
            let sketch = |text: &str| hex::decode(text).context("is damaged");
            let sketch = is_views.then(|| self.parsed(Role::Sketch, sketch)).transpose()?;
            let count = self.parsed(Role::Count, number::count)?;
            return Ok(Item::Count { kind, target, count, sketch });
        }
        let user = self.id(Role::User)?;
        let liked = !self.layout.has(Role::Status) || self.parsed(Role::Status, is_liked)?;
        let (created, updated) = (self.time(Role::Created)?, self.time(Role::Time)?);
        let (created, updated) = self.reading.record_times(self.layout, created, updated)?;
        Ok(Item::Record { kind, target, user, liked, created, updated })
    }

    #[inline]
    fn bytes(&self, role: Role) -> &'a [u8] {
        self.layout.position(role).map_or(&[], &self.cell)
    }

    fn is_type(&self, row_type: &str) -> bool {
        self.bytes(Role::Type) == row_type.as_bytes()
    }

    #[inline]
    fn text(&self, role: Role) -> Result<&'a str> {
        str::from_utf8(self.bytes(role)).map_err(|_| {
            self.fault(role, "is not UTF-8; give --encoding, such as windows-1252".into())
        })
    }

    #[cold]
    fn fault(&self, role: Role, cause: String) -> anyhow::Error {
        anyhow!("{} {} {cause}", role.name(), quoted(self.bytes(role)))
    }

    fn parsed<T>(&self, role: Role, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        parse(self.text(role)?.trim()).map_err(|cause| self.fault(role, format!("{cause:#}")))
    }

    fn time(&self, role: Role) -> Result<Option<u64>> {
        self.parsed(role, |text| {
            let millis = || self.reading.millis(text, self.layout.unit(role));
            (!NO_TIME.contains(&text)).then(millis).transpose()
        })
    }

    fn kind(&self) -> Result<Cow<'a, str>> {
        Ok(match self.name(Role::Kind, true)? {
            Cow::Borrowed(named) => self.reading.kind(named)?.into(),
            Cow::Owned(named) => self.reading.kind(&named)?.to_owned().into(),
        })
    }

    fn id(&self, role: Role) -> Result<Cow<'a, str>> {
        let options = &self.reading.file;
        self.name(role, options.trim || self.ids == Ids::Padded && !options.exact_ids)
    }

    fn name(&self, role: Role, is_padded: bool) -> Result<Cow<'a, str>> {
        let cell = self.text(role)?;
        if self.ids == Ids::Guarded
            && let Some(name) = unguard(cell)
        {
            return Ok(name.into());
        }
        let name = if is_padded { cell.trim() } else { cell };
        if self.ids == Ids::Exact || self.reading.file.exact_ids {
            return Ok(name.into());
        }
        let is_misquoted = name.starts_with('"') && !cell.starts_with('"');
        match damage(name).or(is_misquoted.then_some("has a space before its quote; remove that")) {
            Some(cause) => {
                Err(self.fault(role, format!("{cause}, or give --exact-ids if it is right")))
            }
            None => Ok(name.into()),
        }
    }
}

fn is_liked(status: &str) -> Result<bool> {
    let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(status));
    let liked = is_among(&LIKED);
    ensure!(
        liked || is_among(&CANCELLED),
        "must be 1, 2 or true (liked), or 0 or false (cancelled)"
    );
    Ok(liked)
}

/// Passes a file's rows on, and checks that an export among them is whole.
#[derive(Debug, Default)]
pub struct Rows {
    /// How many rows the loader had read when the present export began.
    export_start: Option<u64>,
}

impl Rows {
    pub fn is_in_export(&self) -> bool {
        self.export_start.is_some()
    }

    pub async fn load<'a>(
        &mut self,
        line: u64,
        row: Row<'a, impl Fn(usize) -> &'a [u8]>,
        loader: &mut Loader,
    ) -> Result<()> {
        if row.is_type(START) && row.layout.has(Role::Cursor) {
            self.finish()?;
            self.export_start = Some(loader.totals.read);
        } else if row.is_type(END) && row.bytes(Role::Target).is_empty() {
            let Some(start) = self.export_start.take() else {
                bail!("line {line}: an export ends here, but its start is missing");
            };
            let (found, written) = (loader.totals.read - start, row.text(Role::Count)?.trim());
            ensure!(
                found.to_string() == written,
                "line {line}: the export was written with {written} rows, but has {found}"
            );
        } else {
            loader.load(Place::Line(line), row.item()).await?;
        }
        Ok(())
    }

    pub fn finish(&self) -> Result<()> {
        ensure!(!self.is_in_export(), "{TRUNCATED}, so only part of it was read");
        Ok(())
    }
}
