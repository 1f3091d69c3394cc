use super::{put_change, put_rows, section};
use crate::memory::Row;
use crate::state::kinds::KindNumber;
use crate::state::{Journal, Scan, Side, State};
use crate::stored::Put;

/// Rows per slice: about a tenth of a millisecond.
const SLICE: usize = 16_384;

/// What reaching a list or copying a name costs, in rows.
const ITEM_COST: usize = 4;

/// More than copying what one operation can add costs: two long names and a token.
const MOST_COST_OF_OP: usize = 48;

/// Lists that are prefetched together.
const GROUP: u32 = 32;

/// Writes the state as chunks. After the last slice, call [`Saver::finish`] at the same instant.
#[derive(Debug)]
pub struct Saver {
    /// Made and not yet taken.
    pub chunks: Vec<Vec<u8>>,
    /// The tables still to copy, last first. Lists made later are known wholly from the journal.
    tables: Vec<Table>,
    /// For each kind written so far, how many user names and target names are.
    names: Vec<[u32; 2]>,
    next_token: u64,
    rows: Vec<Row>,
}

#[derive(Debug)]
struct Table {
    section: u8,
    kind: KindNumber,
    lists: std::ops::Range<u32>,
    /// Within the first of `lists`: the next bucket, if it is a hot target's, and the next key.
    bucket: usize,
    from: Row,
}

fn chunk(section: u8, kind: Option<KindNumber>) -> Vec<u8> {
    let mut chunk = vec![section];
    if let Some(kind) = kind {
        chunk.put_uint(kind.into(), 2);
    }
    chunk
}

impl Saver {
    pub fn new(state: &State) -> Self {
        let tables = (0..state.kinds.len()).rev().flat_map(|kind| {
            let (users, targets) = (state.kinds[kind].users.len(), state.kinds[kind].targets.len());
            [(section::LIKERS, targets), (section::USER_NOTES, users), (section::USER_LIKES, users)]
                .map(|(section, end)| Table {
                    section,
                    kind,
                    lists: 0..end,
                    bucket: 0,
                    from: Row::default(),
                })
        });
        let tables = tables.collect();
        Self { chunks: Vec::new(), tables, names: Vec::new(), next_token: 0, rows: Vec::new() }
    }

    /// Adds the last chunk.
    pub fn finish(&mut self, state: &State) {
        let mut out = chunk(section::TOTALS, None);
        state.stamp.put(&mut out);
        out.put_uint(state.events.events, 8);
        for summary in state.summaries() {
            out.put_uint(summary.total, 8);
        }
        self.chunks.push(out);
    }

    fn save_kinds(&mut self, state: &State) {
        if self.names.len() < state.kinds.len().into() {
            let mut out = chunk(section::KINDS, None);
            for kind in self.names.len() as KindNumber..state.kinds.len() {
                let names = &state.kinds[kind];
                out.put_text(&names.name);
                out.put_uint(names.users.len().into(), 4);
                out.put_uint(names.targets.len().into(), 4);
                self.names.push([0, 0]);
            }
            self.chunks.push(out);
        }
    }

    fn save_lists(&mut self, state: &State, budget: &mut usize) {
        while let Some(table) = self.tables.last_mut()
            && *budget > 0
        {
            let mut out = chunk(table.section, Some(table.kind));
            while !table.lists.is_empty() && *budget > 0 {
                let list = table.lists.start;
                self.rows.clear();
                table.next_rows(state, &mut self.rows);
                put_rows(&mut out, list, &self.rows);
                *budget = budget.saturating_sub(ITEM_COST + self.rows.len());
            }
            self.chunks.push(out);
            self.tables.pop_if(|table| table.lists.is_empty());
        }
    }

    /// Names and tokens are only ever appended to, so copying catches up with them.
    fn save_names(&mut self, state: &State, budget: &mut usize) {
        for (kind, saved) in (0..).zip(&mut self.names) {
            let sides = [(Side::User, section::USER_NAMES), (Side::Target, section::TARGET_NAMES)];
            for ((side, section), saved) in sides.into_iter().zip(saved) {
                let names = state.kinds[kind].of(side);
                if *saved < names.len() && *budget > 0 {
                    let mut out = chunk(section, Some(kind));
                    while *saved < names.len() && *budget > 0 {
                        let before = out.len();
                        out.put_id(names.name(*saved));
                        *saved += 1;
                        *budget = budget.saturating_sub(ITEM_COST + (out.len() - before) / 16);
                    }
                    self.chunks.push(out);
                }
            }
        }
    }

    fn save_tokens(&mut self, state: &State, budget: &mut usize) {
        let serials = state.tokens.serials();
        let start = serials.start.max(self.next_token);
        self.next_token = serials.end.min(start + budget.div_ceil(ITEM_COST) as u64);
        if start < self.next_token {
            let mut out = chunk(section::TOKENS, None);
            (start..self.next_token).for_each(|serial| state.tokens.get(serial).put(&mut out));
            *budget = budget.saturating_sub((self.next_token - start) as usize * ITEM_COST);
            self.chunks.push(out);
        }
    }
}

impl Scan for Saver {
    fn advance(&mut self, state: &State, journal: &Journal) -> bool {
        self.save_kinds(state);
        for changes in journal.changes.chunks(SLICE) {
            let mut out = chunk(section::CHANGES, None);
            changes.iter().for_each(|change| put_change(&mut out, change));
            self.chunks.push(out);
        }
        // The copy always gains on the writes.
        let mut budget =
            SLICE + if self.tables.is_empty() { MOST_COST_OF_OP } else { ITEM_COST } * journal.ops;
        self.save_lists(state, &mut budget);
        if budget > 0 {
            self.save_names(state, &mut budget);
            self.save_tokens(state, &mut budget);
        }
        budget > 0
    }
}

impl Table {
    /// Gives the next stretch of the current list, and moves on.
    fn next_rows(&mut self, state: &State, rows: &mut Vec<Row>) {
        let (kind, number) = (self.kind, self.lists.start);
        if number.is_multiple_of(GROUP) && self.from == Row::default() {
            self.lists.clone().take(GROUP as usize).for_each(|n| self.prefetch(state, n));
        }
        let (arena, part, list) = state.shards.home(kind, number);
        let next = match self.section {
            section::USER_LIKES => part.users.timelines.stretch(arena, list, self.from, rows),
            section::USER_NOTES => {
                let next = part.users.stored_notes(arena, list, self.from.id, rows);
                next.map(|id| Row { id, value: 0 })
            }
            _ if part.targets.is_hot(list) => {
                let shard = &state.shards[self.bucket];
                let bucket = shard.kinds[usize::from(kind)].targets.bucket(number);
                let next = bucket
                    .and_then(|(lists, list)| lists.stretch(&shard.arena, list, self.from, rows));
                self.bucket += usize::from(next.is_none());
                next.or((self.bucket < state.shards.len()).then(Row::default))
            }
            // All at once, since between two slices the target could turn hot.
            _ => {
                part.targets.timelines.all(arena, list, rows);
                None
            }
        };
        match next {
            Some(next) => self.from = next,
            None => (self.lists.start, self.bucket, self.from) = (number + 1, 0, Row::default()),
        }
    }

    fn prefetch(&self, state: &State, number: u32) {
        let (arena, part, list) = state.shards.home(self.kind, number);
        let timelines = match self.section {
            section::USER_LIKES => &part.users.timelines,
            section::USER_NOTES => return part.users.prefetch_notes(arena, list, 0),
            _ => &part.targets.timelines,
        };
        timelines.prefetch_rows(arena, list, Row::default(), true);
    }
}
