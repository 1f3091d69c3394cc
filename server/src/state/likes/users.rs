//! The records of one shard's users in one kind.
//!
//! The usual record, a like that never changed, is one row in its user's timeline. Whatever else
//! there is to say goes in the user's notes, which are found by target: a cancelled or hidden
//! record, a `created` that differs from `updated`, and every like once the timeline is too long to
//! scan.

use super::record::NOTE_BITS;
use super::{Record, Status};
use crate::memory::{Arena, ById, ByTime, Lists, Relocate, Row, Rows};

/// The code of a note that gives `created`. A note that gives `updated` has a status's code.
const CREATED: u64 = 7;

#[derive(Debug, Default)]
pub struct Users {
    pub timelines: Lists<ByTime>,
    notes: Lists<ById>,
}

#[inline(always)]
fn note(target: u32, time: u64, code: u64) -> Row {
    Row { id: target, value: time << NOTE_BITS | code }
}

#[inline(always)]
fn time_and_code(note: u64) -> (u64, u64) {
    (note >> NOTE_BITS, note & ((1 << NOTE_BITS) - 1))
}

#[inline(always)]
fn index_note(like: Row) -> Row {
    note(like.id, like.value, Status::Liked as u64)
}

/// Gathers what the rows about one target say.
#[derive(Clone, Copy, Default)]
struct Gathered {
    state: Option<(Status, u64)>,
    created: Option<u64>,
}

impl Gathered {
    #[inline(always)]
    fn add(&mut self, note: u64) {
        let (time, code) = time_and_code(note);
        match Status::from_code(code) {
            // A hidden like in a long timeline has an index note too.
            Some(Status::Liked) if self.state.is_some() => {}
            Some(status) => self.state = Some((status, time)),
            None => self.created = Some(time),
        }
    }

    #[inline(always)]
    fn record(self) -> Option<Record> {
        let (status, updated) = self.state?;
        Some(Record { status, updated, created: self.created.unwrap_or(updated) })
    }
}

/// One user's likes, ready to be asked about.
#[derive(Clone, Copy, Debug)]
pub enum Viewer<'a> {
    Short(Rows<'a>),
    Long(&'a Users, &'a Arena, u32),
}

impl Viewer<'_> {
    #[inline(always)]
    pub fn likes(&self, target: u32) -> bool {
        match *self {
            Viewer::Short(timeline) => timeline.find(target).is_some(),
            Viewer::Long(users, arena, user) => {
                users.record(arena, user, target).is_some_and(|r| r.liked())
            }
        }
    }
}

impl Users {
    pub fn tables(&mut self) -> [&mut dyn Relocate; 2] {
        [&mut self.timelines, &mut self.notes]
    }

    #[inline(always)]
    pub fn prefetch_heads(&self, user: u32) {
        self.timelines.prefetch_head(user);
        self.notes.prefetch_head(user);
    }

    /// Prefetches for finding the record of `like.id`, and for making it a like at `like.value`.
    #[inline(always)]
    pub fn prefetch_record(&self, arena: &Arena, user: u32, like: Row) {
        self.timelines.prefetch_rows(arena, user, like, !self.timelines.is_long(user));
        if self.notes.len(user) > 0 {
            self.prefetch_notes(arena, user, like.id);
        }
    }

    #[inline(always)]
    pub fn prefetch_notes(&self, arena: &Arena, user: u32, target: u32) {
        self.notes.prefetch_rows(arena, user, Row { id: target, value: 0 }, true);
    }

    pub fn record(&self, arena: &Arena, user: u32, target: u32) -> Option<Record> {
        let mut gathered = Gathered::default();
        self.notes.search(arena, user, target, |note| gathered.add(note));
        if gathered.state.is_none() {
            let like = self.timelines.short_rows(arena, user)?.find(target)?;
            gathered.state = Some((Status::Liked, like.value));
        }
        gathered.record()
    }

    pub fn is_empty(&self, user: u32) -> bool {
        self.timelines.len(user) == 0 && self.notes.len(user) == 0
    }

    /// Whether a note stands for a record that does not count.
    pub fn is_uncounted(note: Row) -> bool {
        Status::from_code(time_and_code(note.value).1).is_some_and(|status| status != Status::Liked)
    }

    /// Prepares to tell whether the user likes targets, most likely these.
    #[inline(always)]
    pub fn viewer<'a>(
        &'a self,
        arena: &'a Arena,
        user: u32,
        likely: impl IntoIterator<Item = u32>,
    ) -> Viewer<'a> {
        let Some(timeline) = self.timelines.short_rows(arena, user) else {
            likely.into_iter().for_each(|target| self.prefetch_notes(arena, user, target));
            return Viewer::Long(self, arena, user);
        };
        Viewer::Short(timeline)
    }

    /// The usual write in one step: adds the like if that is cheap and the pair has no record.
    #[inline(always)]
    pub fn add_if_plainly_new(&mut self, arena: &mut Arena, user: u32, like: Row) -> bool {
        let mut is_plain = true;
        if !self.notes.reach_is_empty(user) {
            is_plain = !self.timelines.is_long(user);
            if is_plain {
                self.notes.search(arena, user, like.id, |_| is_plain = false);
            }
        }
        is_plain && self.timelines.insert_new_in_short(arena, user, like)
    }

    /// Puts the rows of `new` in place of those of `old`, which need not all be there.
    #[inline(always)]
    pub fn replace(
        &mut self,
        arena: &mut Arena,
        user: u32,
        target: u32,
        old: Option<Record>,
        new: Option<Record>,
    ) {
        let like = |record| Record::liked_at(record).map(|value| Row { value, id: target });
        if like(old) != like(new) {
            // Adding first keeps a long timeline from passing through empty.
            if let Some(like) = like(new) {
                self.add_like(arena, user, like);
            }
            if let Some(like) = like(old) {
                self.remove_like(arena, user, like);
            }
        }
        let notes = |record: Option<Record>| match record {
            None => [None, None],
            Some(Record { status, created, updated }) => [
                (status != Status::Liked).then(|| note(target, updated, status as u64)),
                (created != updated).then(|| note(target, created, CREATED)),
            ],
        };
        if notes(old) != notes(new) {
            self.replace_notes(arena, user, notes(old), notes(new));
        }
    }

    #[inline(never)]
    fn replace_notes(
        &mut self,
        arena: &mut Arena,
        user: u32,
        old: [Option<Row>; 2],
        new: [Option<Row>; 2],
    ) {
        for (old, new) in old.into_iter().zip(new).filter(|(old, new)| old != new) {
            if let Some(note) = new {
                self.notes.insert(arena, user, note);
            }
            if let Some(note) = old {
                self.notes.remove(arena, user, note);
            }
        }
    }

    #[inline(always)]
    fn add_like(&mut self, arena: &mut Arena, user: u32, like: Row) {
        let was_long = self.timelines.is_long(user);
        self.timelines.insert(arena, user, like);
        if self.timelines.is_long(user) {
            self.index(arena, user, was_long, like);
        }
    }

    /// Indexes a like just added to a long timeline: all of them if it was short before.
    #[inline(never)]
    fn index(&mut self, arena: &mut Arena, user: u32, was_long: bool, added: Row) {
        // First, since the timeline may still hold the like that this one replaces.
        self.notes.insert(arena, user, index_note(added));
        if !was_long {
            for like in self.timelines.to_vec(arena, user) {
                self.load_note(arena, user, index_note(like));
            }
        }
    }

    #[inline(never)]
    fn remove_like(&mut self, arena: &mut Arena, user: u32, like: Row) {
        if self.timelines.is_long(user) {
            self.notes.remove(arena, user, index_note(like));
        }
        self.timelines.remove(arena, user, like);
    }

    /// Adds a stretch of a timeline from a snapshot.
    pub fn load_likes(&mut self, arena: &mut Arena, user: u32, likes: &[Row]) {
        self.notes.reach_is_empty(user);
        let was_long = self.timelines.is_long(user);
        self.timelines.extend(arena, user, likes);
        if self.timelines.is_long(user) {
            let all = if was_long { Vec::new() } else { self.timelines.to_vec(arena, user) };
            // A like whose time kept moving may have been copied any number of times. Redoing its
            // changes indexes the right one.
            for &like in if was_long { likes } else { &all } {
                self.load_note(arena, user, index_note(like));
            }
        }
    }

    /// Adds a note from a snapshot, unless the target has one with the same code. So a target's
    /// notes stay few enough to share a block, whatever the snapshot holds.
    pub fn load_note(&mut self, arena: &mut Arena, user: u32, note: Row) {
        let (mut is_new, code) = (true, time_and_code(note.value).1);
        self.notes.search(arena, user, note.id, |other| is_new &= time_and_code(other).1 != code);
        if is_new {
            self.notes.insert(arena, user, note);
        }
    }

    /// Like [`Lists::stretch`], for the notes that do not merely index the timeline.
    pub fn stored_notes(
        &self,
        arena: &Arena,
        user: u32,
        from: u32,
        out: &mut Vec<Row>,
    ) -> Option<u32> {
        let next = self.notes.stretch(arena, user, from, out);
        out.retain(|note| time_and_code(note.value).1 != Status::Liked as u64);
        next
    }

    /// The user's first `limit` records from target `from` on.
    pub fn first_records(
        &self,
        arena: &Arena,
        user: u32,
        from: u32,
        limit: usize,
    ) -> Vec<(u32, Record)> {
        let (mut all, mut next) = (Vec::new(), Some(from));
        while let Some(from) = next.filter(|_| all.len() < limit) {
            let records;
            (records, next) = self.records(arena, user, from);
            all.extend(records);
        }
        all.truncate(limit);
        all
    }

    /// Gives some of a user's records, with their targets: all those from target `from` up to the
    /// target returned, or up to the end.
    pub fn records(
        &self,
        arena: &Arena,
        user: u32,
        from: u32,
    ) -> (Vec<(u32, Record)>, Option<u32>) {
        let mut notes = Vec::new();
        let next = self.notes.stretch(arena, user, from, &mut notes);
        if !self.timelines.is_long(user) {
            let in_range = |like: &Row| like.id >= from && next.is_none_or(|next| like.id < next);
            let likes = self.timelines.to_vec(arena, user).into_iter();
            notes.extend(likes.filter(in_range).map(index_note));
        }
        notes.sort_unstable_by_key(|note| note.id);
        let records = notes.chunk_by(|a, b| a.id == b.id).filter_map(|notes| {
            let mut gathered = Gathered::default();
            notes.iter().for_each(|note| gathered.add(note.value));
            Some((notes[0].id, gathered.record()?))
        });
        (records.collect(), next)
    }
}
