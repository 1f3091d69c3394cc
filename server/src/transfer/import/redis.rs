//! Redis: sets and sorted sets become records, and strings become counters. It only reads.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use plaudit_protocol::quoted;
use redis::{Cmd, Connection, ConnectionInfo, IntoConnectionInfo, Value, cmd, from_redis_value};

use super::key_pattern::{KeyPattern, Parts};
use super::{Item, Loader, Place, Reading, number};

/// Keys and members that are asked for at once. Their product bounds the memory.
const KEYS: usize = 250;
const MEMBERS: usize = 1_000;

const TIMEOUT: Duration = Duration::from_secs(30);

/// The cursor for the next page, which is 0 after the last, and the items.
type Page = (u64, Vec<Vec<u8>>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Holds {
    Set,
    SortedSet,
    Counter,
}

struct Key {
    name: Vec<u8>,
    holds: Holds,
}

impl Key {
    fn read(&self, cursor: u64) -> Cmd {
        let mut command = cmd(match self.holds {
            Holds::Set => "SSCAN",
            Holds::SortedSet => "ZSCAN",
            Holds::Counter => "GET",
        });
        command.arg(&self.name);
        if self.holds != Holds::Counter {
            command.arg(cursor).arg("COUNT").arg(MEMBERS);
        }
        command
    }

    fn page(&self, reply: Value) -> Result<Page> {
        Ok(match self.holds {
            Holds::Counter => (0, Vec::from_iter(from_redis_value::<Option<Vec<u8>>>(reply)?)),
            _ => from_redis_value(reply)?,
        })
    }

    /// `entry` is a member, a member and its score, or a counter's value.
    fn item<'a>(
        &'a self,
        entry: &'a [Vec<u8>],
        pattern: &KeyPattern,
        reading: &'a Reading,
    ) -> Result<Item<'a>> {
        let Parts { kind, target, user } = pattern.parts(text(&self.name)?)?;
        let (kind, value) = (reading.kind(kind)?.into(), text(&entry[0])?);
        if self.holds == Holds::Counter {
            let count = number::count(value).with_context(|| quoted(&entry[0]))?;
            return Ok(Item::Count { kind, target: target.into(), count, sketch: None });
        }
        let time = entry.get(1).map_or(Ok(0), |score| {
            // Redis may write a large score with an exponent.
            let digits = text(score)?.parse::<f64>()?.to_string();
            reading.millis(&digits, None).map_err(|cause| anyhow!("score {digits} {cause}"))
        })?;
        let (target, user) = if user.is_empty() { (target, value) } else { (value, user) };
        let (target, user) = (target.into(), user.into());
        Ok(Item::Record { kind, target, user, liked: true, created: time, updated: time })
    }
}

fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| anyhow!("{} is not UTF-8", quoted(bytes)))
}

fn place(key: &[u8]) -> Place {
    Place::Named(format!("key '{}'", String::from_utf8_lossy(key).escape_debug()).into())
}

/// A server and the keys to read on it. Prints without its password.
pub struct Server {
    connection: Box<ConnectionInfo>,
    patterns: Vec<KeyPattern>,
}

impl Server {
    pub fn new(url: &str, reading: &Reading) -> Result<Self> {
        // A stray `@` means that a piece of the password would be taken for the host, and printed.
        let url = redis::parse_redis_url(url)
            .filter(|url| url.query().is_none() && url.fragment().is_none() && !url.path().contains('@'))
            .context("the URL must have the form redis://user:password@host:port/0, with %-escapes in the password")?;
        let mut connection = url.into_connection_info()?;
        if let Ok(password) = std::env::var("PLAUDIT_REDIS_PASSWORD") {
            let settings = connection.redis_settings().clone().set_password(password);
            connection = connection.set_redis_settings(settings);
        }
        let has_kind = reading.default_kind.is_some();
        let patterns = reading.keys.iter().map(|pattern| KeyPattern::new(pattern, has_kind));
        Ok(Self { connection: connection.into(), patterns: patterns.collect::<Result<_>>()? })
    }

    pub async fn import(&self, reading: &Reading, loader: &mut Loader) -> Result<()> {
        let client = redis::Client::open((*self.connection).clone())?;
        let redis = &mut client.get_connection_with_timeout(TIMEOUT)?;
        redis.set_read_timeout(Some(TIMEOUT))?;
        for pattern in &self.patterns {
            let (glob, mut cursor, mut found) = (pattern.glob(), 0, 0);
            loop {
                let mut scan = cmd("SCAN");
                let (next, names): Page =
                    scan.arg(cursor).arg("MATCH").arg(&glob).arg("COUNT").arg(KEYS).query(redis)?;
                (cursor, found) = (next, found + names.len());
                let keys = typed(redis, names, loader).await?;
                import_keys(redis, &keys, pattern, reading, loader).await?;
                if cursor == 0 {
                    break;
                }
            }
            ensure!(found > 0, "no key matches {glob}; --keys gives the pattern");
        }
        Ok(())
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (address, database) = (self.connection.addr(), self.connection.redis_settings().db());
        let has_tls = matches!(address, redis::ConnectionAddr::TcpTls { .. });
        write!(f, "{}://{address}/{database}", if has_tls { "rediss" } else { "redis" })
    }
}

/// Asks a question for each key, all at once.
fn ask_each(redis: &mut Connection, questions: impl Iterator<Item = Cmd>) -> Result<Vec<Value>> {
    let mut pipeline = redis::pipe();
    for question in questions {
        pipeline.add_command(question);
    }
    Ok(if pipeline.is_empty() { Vec::new() } else { pipeline.query(redis)? })
}

async fn typed(
    redis: &mut Connection,
    names: Vec<Vec<u8>>,
    loader: &mut Loader,
) -> Result<Vec<Key>> {
    let types = ask_each(redis, names.iter().map(|name| cmd("TYPE").arg(name).clone()))?;
    let mut keys = Vec::new();
    for (name, of_type) in names.into_iter().zip(types) {
        let holds = match &*from_redis_value::<String>(of_type)? {
            "set" => Holds::Set,
            "zset" => Holds::SortedSet,
            "string" => Holds::Counter,
            // It has gone since the scan.
            "none" => continue,
            other => {
                let cause = anyhow!("it is a {other}, not a set, a sorted set or a counter");
                loader.load(place(&name), Err(cause)).await?;
                continue;
            }
        };
        keys.push(Key { name, holds });
    }
    Ok(keys)
}

async fn import_keys(
    redis: &mut Connection,
    keys: &[Key],
    pattern: &KeyPattern,
    reading: &Reading,
    loader: &mut Loader,
) -> Result<()> {
    for (key, mut reply) in keys.iter().zip(ask_each(redis, keys.iter().map(|key| key.read(0)))?) {
        let place = place(&key.name);
        loop {
            let (cursor, items) = key.page(reply)?;
            for entry in items.chunks(if key.holds == Holds::SortedSet { 2 } else { 1 }) {
                loader.load(place.clone(), key.item(entry, pattern, reading)).await?;
            }
            if cursor == 0 {
                break;
            }
            reply = key.read(cursor).query(redis)?;
        }
    }
    Ok(())
}
