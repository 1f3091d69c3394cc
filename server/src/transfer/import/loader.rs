//! Sends rows to the server, a bounded number at a time, and accounts for every one.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fmt;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use plaudit_client::{Call, Client, Code, Error, Id, LoadedRecord, Standing};
use plaudit_protocol::limits::{FUTURE_MILLIS, ID_BYTES, KIND_BYTES};
use plaudit_protocol::{Kind, quoted};

use super::kinds::Kinds;
use crate::progress::Progress;

/// Rows that are handed to the connection together.
const BATCH: u64 = 2_048;

/// Rows without a reply: enough that the server syncs some while the next are read.
const WINDOW: usize = 12_288;

/// One row of a source. Times are Unix milliseconds.
#[derive(Debug)]
pub enum Item<'a> {
    Record {
        kind: Cow<'a, str>,
        target: Cow<'a, str>,
        user: Cow<'a, str>,
        liked: bool,
        created: u64,
        updated: u64,
    },
    /// With a sketch it is a total of views.
    Count {
        kind: Cow<'a, str>,
        target: Cow<'a, str>,
        count: i64,
        sketch: Option<Vec<u8>>,
    },
    Standing {
        user: Cow<'a, str>,
        standing: Standing,
        until: Option<u64>,
    },
}

/// Where in its source a row is.
#[derive(Clone, Debug)]
pub enum Place {
    Line(u64),
    Named(Rc<str>),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Place::Line(line) => write!(f, "line {line}"),
            Place::Named(name) => f.write_str(name),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub read: u64,
    pub changed: u64,
    pub unchanged: u64,
    pub bad: u64,
}

pub struct Loader {
    /// None in a dry run.
    client: Option<Client>,
    only_missing: bool,
    max_bad_rows: u64,
    source: String,
    unanswered: VecDeque<(Place, Call<bool>)>,
    kinds: Kinds,
    progress: Progress,
    pub(super) totals: Totals,
}

impl Loader {
    pub fn new(client: Option<Client>, only_missing: bool, max_bad_rows: u64) -> Self {
        Self {
            client,
            only_missing,
            max_bad_rows,
            source: String::new(),
            unanswered: VecDeque::new(),
            kinds: Kinds::default(),
            progress: Progress::counting("importing"),
            totals: Totals::default(),
        }
    }

    /// Names the source of the following rows. The earlier ones must have been flushed.
    pub fn begin(&mut self, source: String) {
        self.source = source;
    }

    /// Tells the operator how the source is being read.
    pub fn note(&self, note: impl fmt::Display) {
        self.progress.suspend(|| tracing::warn!("{}: {note}", self.source));
    }

    /// Loads a row, or reports why it cannot be. An error ends the import.
    pub async fn load(&mut self, place: Place, row: Result<Item<'_>>) -> Result<()> {
        self.totals.read += 1;
        if let Ok(Item::Record { kind, .. } | Item::Count { kind, .. }) = &row
            && let Some(other) = self.kinds.look_alike(kind)
        {
            self.note(format_args!(
                "{place}: the kinds {kind:?} and {other:?} look alike, but stay apart"
            ));
        }
        match row.and_then(|item| self.send(&item)) {
            Ok(call) => self.unanswered.extend(call.map(|call| (place, call))),
            Err(cause) => self.reject(&place, &cause),
        }
        if self.totals.read.is_multiple_of(BATCH) {
            self.progress.set(self.totals.read);
            // The connection's task shares this thread.
            tokio::task::yield_now().await;
            self.await_replies(WINDOW).await?;
        }
        ensure!(
            self.totals.bad <= self.max_bad_rows,
            "stopped early, with more bad rows than --max-bad-rows {}",
            self.max_bad_rows
        );
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.await_replies(0).await
    }

    /// Takes the progress off the screen.
    pub fn finish(self) -> Totals {
        self.totals
    }

    fn send(&self, item: &Item<'_>) -> Result<Option<Call<bool>>> {
        let client = self.client.as_ref();
        Ok(match *item {
            Item::Record { ref kind, ref target, ref user, liked, created, updated } => {
                let record = LoadedRecord {
                    kind: valid_kind(kind)?,
                    target: valid_id("target", target)?,
                    user: valid_id("user", user)?,
                    liked,
                    // Two machines' clocks may have written the two.
                    created: created.min(updated),
                    updated,
                };
                if client.is_none() {
                    let latest = jiff::Timestamp::now().as_millisecond() as u64 + FUTURE_MILLIS;
                    ensure!(updated <= latest, "the time {updated} ms is in the future");
                }
                client.map(|client| client.load_record(record, self.only_missing))
            }
            Item::Count { ref kind, ref target, count, ref sketch } => {
                let (kind, target) = (valid_kind(kind)?, valid_id("target", target)?);
                client.map(|client| match sketch {
                    Some(sketch) => client.load_views(kind, target, count, sketch),
                    None => client.load_count(kind, target, count),
                })
            }
            Item::Standing { ref user, standing, until } => {
                let user = valid_id("user", user)?;
                client.map(|client| client.load_standing(user, standing, until))
            }
        })
    }

    async fn await_replies(&mut self, leaving: usize) -> Result<()> {
        while self.unanswered.len() > leaving
            && let Some((place, call)) = self.unanswered.pop_front()
        {
            match call.await {
                Ok(true) => self.totals.changed += 1,
                Ok(false) => self.totals.unchanged += 1,
                Err(Error::Refused(refusal))
                    if matches!(refusal.code, Code::Err | Code::WrongType | Code::Range) =>
                {
                    self.reject(&place, &anyhow!("the server refused it: {refusal}"));
                }
                // Not this row's fault, so the rest would fare no better.
                Err(error) => {
                    self.unanswered.clear();
                    return Err(error)
                        .context(format!("stopped at {place}; it is safe to import again"));
                }
            }
        }
        Ok(())
    }

    fn reject(&mut self, place: &Place, cause: &anyhow::Error) {
        self.totals.bad += 1;
        self.progress.suspend(|| eprintln!("{}: {place}: {cause:#}", self.source));
    }
}

pub fn valid_kind(kind: &str) -> Result<&str> {
    ensure!(
        Kind::from(kind).is_valid(),
        "kind {} must be 1 to {KIND_BYTES} of A-Z a-z 0-9 _ . : -",
        quoted(kind.as_bytes())
    );
    Ok(kind)
}

fn valid_id<'a>(role: &str, text: &'a str) -> Result<Id<'a>> {
    let id = Id::from(text);
    ensure!(!text.is_empty(), "the {role} is missing");
    ensure!(
        id.is_valid(),
        "{role} {} must be at most {ID_BYTES} bytes, without control characters",
        quoted(text.as_bytes())
    );
    Ok(id)
}
