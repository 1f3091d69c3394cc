//! The replies to recent writes that carried an `ID` token.

use std::collections::VecDeque;

use siphasher::sip128::SipHasher13;

use crate::memory::Index;
use crate::stored::{Fields, Malformed, Put, Vote};

/// Milliseconds of uptime for which a token is remembered.
const LIFETIME: u64 = 10 * 60 * 1_000;

/// The index knows a token by its serial number modulo this, which leaves it some bits of hash.
const WRAP: u64 = 1 << 27;

/// The most tokens that a server can be set to remember.
pub const MAX_TOKENS: u32 = 100_000_000;

const CHUNK: usize = 1 << 12;

/// A digest of a write's command, kind, target, user and token.
pub type Key = [u64; 2];

#[derive(Clone, Copy, Debug)]
pub struct Token {
    key: Key,
    /// The uptime at which it is forgotten.
    expires: u64,
    /// The first reply, packed.
    pub reply: u64,
}

/// A queue in order of expiry, with an index by key. Tokens have consecutive serial numbers.
#[derive(Debug, Default)]
pub struct Tokens {
    queue: Queue,
    index: Index,
    hasher: ahash::RandomState,
}

#[derive(Debug, Default)]
struct Queue {
    chunks: VecDeque<Vec<Token>>,
    /// Tokens at the start of the first chunk that are forgotten.
    skipped: usize,
    serials: std::ops::Range<u64>,
}

impl Queue {
    /// The chunk and offset of a serial number, of which only the remainder by `WRAP` matters.
    fn place(&self, serial: u64) -> (usize, usize) {
        let position = self.skipped + (serial.wrapping_sub(self.serials.start) % WRAP) as usize;
        (position / CHUNK, position % CHUNK)
    }

    fn get(&self, serial: u64) -> &Token {
        let (chunk, offset) = self.place(serial);
        &self.chunks[chunk][offset]
    }
}

impl Tokens {
    pub fn key(vote: &Vote<'_>, scratch: &mut Vec<u8>) -> Option<Key> {
        let token = vote.token?;
        scratch.clear();
        scratch.push(vote.liked.into());
        scratch.put_text(vote.kind.0);
        [vote.target, vote.user, token].into_iter().for_each(|id| scratch.put_id(id));
        Some(SipHasher13::new().hash(scratch).as_u64().into())
    }

    pub fn len(&self) -> usize {
        (self.queue.serials.end - self.queue.serials.start) as usize
    }

    pub fn serials(&self) -> std::ops::Range<u64> {
        self.queue.serials.clone()
    }

    pub fn get(&self, serial: u64) -> &Token {
        self.queue.get(serial)
    }

    pub fn set_reply(&mut self, serial: u64, reply: u64) {
        let (chunk, offset) = self.queue.place(serial);
        self.queue.chunks[chunk][offset].reply = reply;
    }

    /// The serial number of the live token with this key.
    pub fn find(&self, key: Key, uptime: u64) -> Option<u64> {
        let found = self.index.find(self.hasher.hash_one(key), |serial| {
            let token = self.get(serial.into());
            token.key == key && token.expires > uptime
        });
        found.map(u64::from)
    }

    /// Remembers a new key and returns its serial number, unless `limit` live tokens are there.
    pub fn add(&mut self, key: Key, uptime: u64, limit: u32) -> Option<u64> {
        // Sheds as many as it takes for the limit to count live tokens only.
        while self.len() >= limit.min(MAX_TOKENS) as usize {
            self.forget_oldest(uptime).then_some(())?;
        }
        Some(self.push(Token { key, expires: uptime + LIFETIME, reply: 0 }))
    }

    pub fn push(&mut self, token: Token) -> u64 {
        let Self { queue, index, hasher } = self;
        match queue.chunks.back_mut() {
            Some(last) if last.len() < CHUNK => last.push(token),
            _ => queue.chunks.push_back(vec![token]),
        }
        let serial = queue.serials.end;
        queue.serials.end += 1;
        let hash_of = |serial: u32| hasher.hash_one(queue.get(serial.into()).key);
        index.insert(hasher.hash_one(token.key), (serial % WRAP) as u32, hash_of);
        serial
    }

    /// Frees up to `count` expired tokens. No reply depends on when this is done.
    pub fn expire(&mut self, uptime: u64, count: usize) {
        (0..count).all(|_| self.forget_oldest(uptime));
    }

    fn forget_oldest(&mut self, uptime: u64) -> bool {
        let Self { queue, index, hasher } = self;
        let oldest = queue.serials.start;
        if queue.serials.is_empty() || queue.get(oldest).expires > uptime {
            return false;
        }
        let hash_of = |serial: u32| hasher.hash_one(queue.get(serial.into()).key);
        let number = (oldest % WRAP) as u32;
        index.remove(hash_of(number), number, hash_of);
        queue.serials.start += 1;
        queue.skipped += 1;
        if queue.skipped == CHUNK {
            queue.chunks.pop_front();
            queue.skipped = 0;
        }
        if queue.serials.is_empty() {
            *index = Index::default();
        }
        true
    }
}

impl Token {
    pub fn put(&self, out: &mut Vec<u8>) {
        for field in [self.key[0], self.key[1], self.expires, self.reply] {
            out.put_uint(field, 8);
        }
    }

    pub fn read(fields: &mut Fields<'_>) -> Result<Self, Malformed> {
        let key = [fields.uint(8)?, fields.uint(8)?];
        Ok(Self { key, expires: fields.uint(8)?, reply: fields.uint(8)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_lives_ten_minutes_and_the_limit_counts_only_live_ones() {
        let mut tokens = Tokens::default();
        tokens.queue.serials = WRAP - 5_000..WRAP - 5_000;
        for number in 0..10_000 {
            let serial = tokens.add([number, 0], number, 10_000).unwrap();
            tokens.set_reply(serial, number);
        }
        assert_eq!(tokens.add([0, 1], LIFETIME - 1, 10_000), None);
        assert!(tokens.add([0, 1], LIFETIME, 10_000).is_some());
        tokens.expire(LIFETIME + 6_000, 5_000);
        for number in 0..10_000 {
            let found = tokens.find([number, 0], LIFETIME + 6_000);
            assert_eq!(
                found.map(|serial| tokens.get(serial).reply),
                (number > 6_000).then_some(number)
            );
        }
    }
}
