//! JSON Lines: an object a line, whose keys are read like a header.

use std::borrow::Cow;
use std::io::{BufRead, Read};

use anyhow::{Result, anyhow, bail, ensure};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;

use super::ROW_BYTES;
use super::rows::{Ids, Row, Rows};
use crate::transfer::import::columns::{Layout, Role};
use crate::transfer::import::{Loader, Place, Reading};

/// Layouts that are remembered. An export has seven.
const LAYOUTS: usize = 16;

/// A line's keys and values in order. Unlike a map, it shows a key that comes twice.
#[derive(Default)]
struct Object {
    keys: Vec<String>,
    values: Vec<Value>,
}

impl<'de> Visitor<'de> for &mut Object {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((key, value)) = map.next_entry()? {
            self.keys.push(key);
            self.values.push(value);
        }
        Ok(())
    }
}

impl Object {
    fn read(&mut self, line: &[u8]) -> Result<()> {
        self.keys.clear();
        self.values.clear();
        let mut json = serde_json::Deserializer::from_slice(line);
        json.deserialize_map(&mut *self).and_then(|()| json.end()).map_err(|error| {
            // The parser sees one line at a time, so its own line number is always 1.
            let cause = error.to_string().replace(" at line 1 column", " at column");
            anyhow!("the line is not one JSON object: {cause}")
        })
    }

    fn cells(&self, layout: &Layout) -> Result<Vec<Cow<'_, str>>> {
        for role in [Role::Kind, Role::Target, Role::User, Role::Count] {
            match layout.position(role).map(|position| &self.values[position]) {
                None | Some(Value::String(_) | Value::Null) => {}
                Some(Value::Number(number)) if !number.is_f64() => {}
                // Beyond this, a float may not be the number that was written.
                Some(Value::Number(number))
                    if role == Role::Count && number.as_f64().is_some_and(|it| it.abs() < 9e15) => {
                }
                Some(other) => bail!(
                    "{} {other} must be a string, or a whole number that fits 64 bits",
                    role.name()
                ),
            }
        }
        let cells = self.values.iter().map(|value| match value {
            Value::String(text) => text.into(),
            Value::Null => "".into(),
            other => other.to_string().into(),
        });
        Ok(cells.collect())
    }
}

#[derive(Default)]
struct Layouts(Vec<(Vec<String>, Layout)>);

impl Layouts {
    /// Also tells whether the layout is among the first few, which are worth a remark.
    fn of(&mut self, keys: &[String], reading: &Reading) -> Result<(&Layout, bool)> {
        if let Some(known) = self.0.iter().position(|(known, _)| known == keys) {
            return Ok((&self.0[known].1, false));
        }
        let layout = Layout::from_header(keys, &reading.columns)?;
        let is_early = self.0.len() < LAYOUTS;
        self.0.truncate(LAYOUTS - 1);
        Ok((&self.0.push_mut((keys.to_vec(), layout)).1, is_early))
    }
}

pub async fn import(mut input: impl BufRead, reading: &Reading, loader: &mut Loader) -> Result<()> {
    let (mut rows, mut layouts) = (Rows::default(), Layouts::default());
    let (mut bytes, mut object) = (Vec::new(), Object::default());
    for line in 1.. {
        bytes.clear();
        match input.by_ref().take(ROW_BYTES as u64).read_until(b'\n', &mut bytes)? {
            0 => break,
            length => ensure!(length < ROW_BYTES, "line {line}: it is too long for one object"),
        }
        if bytes.trim_ascii().is_empty() {
            continue;
        }
        let read = object.read(bytes.trim_ascii_end()).and_then(|()| {
            let (layout, is_new) = layouts.of(&object.keys, reading)?;
            if !rows.is_in_export() && !layout.has(Role::Cursor) && !layout.has(Role::Standing) {
                layout.check(reading.default_kind.is_some())?;
                let remarks = if is_new { layout.remarks(&object.keys) } else { Vec::new() };
                remarks.iter().for_each(|it| loader.note(format_args!("line {line}: {it}")));
            }
            Ok((layout, object.cells(layout)?))
        });
        match read {
            Ok((layout, cells)) => {
                let cell = |position: usize| cells[position].as_bytes();
                rows.load(line, Row { reading, layout, ids: Ids::Exact, cell }, loader).await?;
            }
            Err(cause) => loader.load(Place::Line(line), Err(cause)).await?,
        }
    }
    rows.finish()
}
