use std::io::{BufWriter, Write};

use plaudit_wal::{Entry, SegmentDir, scan};
use serde_json::json;

use super::show_time;
use crate::machine::millis_of;
use crate::store::Store;
use crate::stored::{How, Op, Tally, Vote};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// List the log's writes instead of the files
    #[arg(long)]
    entries: bool,
    /// The first entry to list
    #[arg(long, value_name = "INDEX", requires = "entries")]
    from: Option<u64>,
    /// The last entry to list
    #[arg(long, value_name = "INDEX", requires = "entries")]
    to: Option<u64>,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

pub fn run(store: &Store, arguments: &Arguments) -> anyhow::Result<()> {
    let out = &mut BufWriter::new(std::io::stdout().lock());
    if arguments.entries {
        list_entries(store, arguments, out)?;
    } else {
        list_segments(store, &store.wal, arguments.json, out)?;
        list_snapshots(store, arguments.json, out)?;
        list_segments(store, &store.events, arguments.json, out)?;
    }
    Ok(out.flush()?)
}

fn list_segments(
    store: &Store,
    segments: &SegmentDir,
    json: bool,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let is_log = segments.dir == store.wal.dir;
    for first in segments.list()? {
        let (file, bytes) = (segments.path(first), segments.size(first)?);
        // A damaged segment is listed with as much as can be read.
        let segment = segments.map(first).ok();
        let entries = || segment.iter().flat_map(|segment| segment.entries());
        let time =
            |entry: Option<Entry<'_>>| Some(store.decode(entry.filter(|_| is_log)?).ok()??.0.time);
        let (count, from, to) =
            (entries().count() as u64, time(entries().next()), time(entries().last()));
        if json {
            let of = if is_log { "log" } else { "events" };
            let line = json!({"type": of, "file": file, "bytes": bytes, "first_index": first, "entries": count, "first_time_ms": from, "last_time_ms": to});
            writeln!(out, "{line}")?;
        } else {
            let times = from
                .zip(to)
                .map(|(from, to)| format!(", {} to {}", show_time(from), show_time(to)));
            let unit = if is_log { "entries" } else { "blocks" };
            writeln!(
                out,
                "{}: {bytes} bytes, {count} {unit} from {first}{}",
                file.display(),
                times.unwrap_or_default()
            )?;
        }
    }
    Ok(())
}

fn list_snapshots(store: &Store, json: bool, out: &mut impl Write) -> anyhow::Result<()> {
    for index in store.snapshots.list()? {
        let (file, bytes) = (store.snapshots.path(index), store.snapshots.size(index)?);
        let time = millis_of(store.snapshots.taken_at(index)?);
        if json {
            writeln!(
                out,
                "{}",
                json!({"type": "snapshot", "file": file, "bytes": bytes, "index": index, "time_ms": time})
            )?;
        } else {
            writeln!(
                out,
                "{}: {bytes} bytes, up to entry {index}, {}",
                file.display(),
                show_time(time)
            )?;
        }
    }
    Ok(())
}

fn list_entries(store: &Store, arguments: &Arguments, out: &mut impl Write) -> anyhow::Result<()> {
    let from = arguments.from.unwrap_or(0).max(store.wal.list()?.first().copied().unwrap_or(1));
    let survey = scan::survey(&store.wal, from..=arguments.to.unwrap_or(u64::MAX));
    let last = survey.tail.as_ref().map_or(0, |tail| tail.last.index);
    scan::read(&store.wal, from..=last, |entry| {
        let (index, (stamp, ops)) = (entry.id.index, store.decode(entry)?.unwrap_or_default());
        for words in ops.iter().filter_map(words) {
            if arguments.json {
                writeln!(
                    out,
                    "{}",
                    json!({"index": index, "time_ms": stamp.time, "command": words})
                )?;
            } else {
                let words: Vec<_> = words.iter().map(|word| quote(word)).collect();
                writeln!(out, "{index} {} {}", show_time(stamp.time), words.join(" "))?;
            }
        }
        anyhow::Ok(())
    })?;
    out.flush()?;
    Ok(survey.sound().map(drop)?)
}

/// The command that an operation came from, if it came from one.
fn words(op: &Op<'_>) -> Option<Vec<String>> {
    fn text(value: Option<impl ToString>) -> Option<String> {
        value.map(|value| value.to_string())
    }
    let (command, kind, target, third, options, token) = match *op {
        Op::Vote(Vote { kind, target, user, liked, at, token }) => (
            if liked { "LIKE" } else { "UNLIKE" },
            kind,
            target,
            text(Some(user)),
            vec![("AT", text(at))],
            token,
        ),
        Op::Tally(Tally { kind, target, how, token }) => match how {
            How::Bump { by, floor } => (
                "BUMP",
                kind,
                target,
                None,
                vec![("BY", text(Some(by))), ("MIN", text(floor))],
                token,
            ),
            How::Set(value) => ("SETCOUNT", kind, target, text(Some(value)), Vec::new(), token),
            How::View { user, .. } => ("VIEW", kind, target, text(Some(user)), Vec::new(), token),
        },
        Op::Numbers(_) | Op::Expire => return None,
    };
    let options = options
        .into_iter()
        .chain([("ID", text(token))])
        .filter_map(|(word, value)| Some([word.into(), value?]));
    Some(
        [command.into(), kind.to_string(), target.to_string()]
            .into_iter()
            .chain(third)
            .chain(options.flatten())
            .collect(),
    )
}

/// As `plaudit cli` reads it back. Ids hold no control characters.
fn quote(word: &str) -> String {
    match word.contains([' ', '"', '\'', '\\']) {
        true => format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\"")),
        false => word.into(),
    }
}
