//! Loads files, SQL tables and Redis keys into a running server.
//!
//! Each source turns its rows into [`Item`]s, or into the reason why it cannot, and hands both to
//! the [`Loader`].

mod columns;
mod file;
mod key_pattern;
mod kinds;
mod loader;
mod number;
mod redis;
mod sql;
mod time;

use std::fs::File;
use std::path::PathBuf;
use std::{fmt, io};

use anyhow::{Context, Result, bail, ensure};
use plaudit_protocol::quoted;

use super::export::{TRUNCATED, is_truncated};
use super::spreadsheet::is_digits;
use crate::sql::{DatabaseUrl, RECORDS};
use loader::{Item, Place};
pub use loader::{Loader, Totals};

/// How the sources are to be read.
#[derive(Clone, Debug, clap::Args)]
pub struct Reading {
    /// The kind of rows that name none
    #[arg(long = "kind", value_name = "KIND", value_parser = kind)]
    default_kind: Option<String>,
    /// Which column holds the kind, target, user, time, created, status or count: its name, its
    /// number in a file without a header, or nothing for none
    #[arg(long, value_name = "user=A,target=B,time=C", value_delimiter = ',')]
    columns: Vec<columns::Choice>,
    /// Load a row whose time is empty at time 0
    #[arg(long)]
    allow_empty_times: bool,
    #[command(flatten)]
    layout: crate::sql::Layout,
    /// The tables to read in each database
    #[arg(long = "table", value_name = "NAME", value_delimiter = ',', default_value = RECORDS)]
    tables: Vec<String>,
    /// The Redis keys to read, with * or {kind}, {target} and {user} for their parts
    #[arg(long, value_name = "PATTERN", default_value = "like_users:*")]
    keys: Vec<String>,
    #[command(flatten)]
    file: file::FileOptions,
    #[command(flatten)]
    dates: time::Dates,
}

fn kind(name: &str) -> Result<String> {
    loader::valid_kind(name).map(Into::into)
}

impl Reading {
    /// The kind of a row that calls it `named`, which is empty if the row does not say.
    fn kind<'a>(&'a self, named: &'a str) -> Result<&'a str> {
        if named.is_empty() {
            return self.default_kind.as_deref().context("the kind is missing; give --kind");
        }
        let kind = self.layout.kind(named).or_else(|| (!is_digits(named)).then_some(named));
        self.agreed(kind.with_context(|| format!("--target-types names no kind for {named}"))?)
    }

    /// Letting `--kind` win would merge the targets of several kinds.
    fn agreed<'a>(&self, kind: &'a str) -> Result<&'a str> {
        ensure!(
            self.default_kind.as_ref().is_none_or(|default| default == kind),
            "the row's kind is {}, which --kind contradicts",
            quoted(kind.as_bytes())
        );
        Ok(kind)
    }

    /// A row's `created` and `updated`, of which either stands in for the other.
    #[inline]
    fn record_times(
        &self,
        layout: &columns::Layout,
        created: Option<u64>,
        updated: Option<u64>,
    ) -> Result<(u64, u64)> {
        let updated = updated.or(created);
        ensure!(
            updated.is_some() || !layout.has_times() || self.allow_empty_times,
            "the time is empty; give --allow-empty-times to load such rows at time 0"
        );
        let updated = updated.unwrap_or(0);
        Ok((created.unwrap_or(updated), updated))
    }

    /// `unit` is the one in the column's name.
    fn millis(&self, text: &str, unit: Option<time::Unit>) -> Result<u64> {
        self.dates.millis(text, unit.or(self.layout.time_unit.map(Into::into)))
    }
}

/// Prints without a password.
pub enum Source {
    StandardInput,
    File(PathBuf),
    Database(DatabaseUrl),
    Redis(redis::Server),
}

impl Source {
    pub fn new(argument: PathBuf, reading: &Reading) -> Result<Self> {
        reading.layout.check()?;
        let text = argument.to_string_lossy();
        Ok(match text.split_once("://") {
            None if text == "-" => Source::StandardInput,
            None => {
                // These faults should not wait until rows have been loaded.
                ensure!(
                    !is_truncated(&argument).with_context(|| format!("cannot read {text}"))?,
                    "{text}: {TRUNCATED}. Nothing was loaded; to load the part that is there, \
                     delete its `export` row"
                );
                Source::File(argument)
            }
            Some(("redis" | "rediss" | "valkey" | "valkeys", _)) => {
                Source::Redis(redis::Server::new(&text, reading)?)
            }
            Some(_) if DatabaseUrl::recognizes(&text) => {
                ensure!(
                    reading.dates.are_default(),
                    "--date-format and --time-zone are for files; a MySQL URL takes the zone as in \
                     ?timezone=%2B08:00"
                );
                Source::Database(text.parse()?)
            }
            Some(_) => bail!(
                "a URL must start with mysql://, postgres://, sqlite://, redis:// or rediss://"
            ),
        })
    }

    pub async fn import(&self, reading: &Reading, loader: &mut Loader) -> Result<()> {
        loader.begin(self.to_string());
        let outcome = match self {
            Source::StandardInput => file::import(io::stdin().lock(), reading, loader).await,
            Source::File(path) => match File::open(path) {
                Ok(file) => file::import(file, reading, loader).await,
                Err(error) => Err(error.into()),
            },
            Source::Database(url) => sql::import(url, reading, loader).await,
            Source::Redis(server) => server.import(reading, loader).await,
        };
        // The rows that were sent before a fault are accounted for too.
        loader.flush().await.and(outcome).with_context(|| self.to_string())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Source::StandardInput => f.write_str("standard input"),
            Source::File(path) => path.display().fmt(f),
            Source::Database(url) => url.fmt(f),
            Source::Redis(server) => server.fmt(f),
        }
    }
}
