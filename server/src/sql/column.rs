//! A column's type: what it can hold, and how SQL turns it into text and back.

use std::ops::RangeInclusive;

use super::Dialect;
use super::layout::TimeUnit;

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// As the catalog spells it, in lower case.
    pub type_name: String,
    pub holds: Holds,
    dialect: Dialect,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holds {
    Integers(RangeInclusive<i128>),
    Dates,
    /// Text, or a type such as `uuid` that is written as text.
    Text,
}

impl Column {
    pub fn new(dialect: Dialect, name: &str, type_name: &str) -> Self {
        let type_name = type_name.to_lowercase();
        let base = type_name.split(['(', ' ']).next().unwrap_or_default();
        let bits = match base {
            _ if dialect == Dialect::Sqlite => type_name.contains("int").then_some(64),
            "tinyint" => Some(8),
            "smallint" => Some(16),
            "mediumint" => Some(24),
            "int" | "integer" => Some(32),
            "bigint" => Some(64),
            _ => None,
        };
        let unsigned = dialect == Dialect::MySql && type_name.contains("unsigned");
        let holds = match (bits, base) {
            (Some(bits), _) if unsigned => Holds::Integers(0..=(1 << bits) - 1),
            (Some(bits), _) => Holds::Integers(-(1 << (bits - 1))..=(1 << (bits - 1)) - 1),
            (_, "datetime" | "timestamp") => Holds::Dates,
            _ => Holds::Text,
        };
        Self { name: name.to_lowercase(), type_name, holds, dialect }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self.holds, Holds::Integers(_))
    }

    /// The expression that gives the column as text.
    pub fn read(&self) -> String {
        let Self { name, type_name, dialect, .. } = self;
        match dialect {
            // The sum drops the zeros of ZEROFILL.
            Dialect::MySql if self.is_integer() || type_name.starts_with("bit") => {
                dialect.text(&format!("{name} + 0"))
            }
            // A cast would replace bytes that are not UTF-8, where reading them fails.
            Dialect::MySql if type_name.contains("binary") || type_name.contains("blob") => {
                name.clone()
            }
            Dialect::Postgres if type_name == "boolean" => format!("{name}::int::text"),
            _ => dialect.text(name),
        }
    }

    /// Whether the column is an integer with room for milliseconds.
    pub fn is_wide(&self) -> bool {
        matches!(&self.holds, Holds::Integers(range) if *range.end() > u32::MAX.into())
    }

    /// Milliseconds in one unit of an integer column of times.
    fn scale(&self, unit: TimeUnit) -> u64 {
        (if self.is_wide() { unit } else { TimeUnit::Seconds }) as u64
    }

    /// The expression that gives a column of times as Unix milliseconds, in text.
    pub fn read_time(&self, unit: TimeUnit) -> String {
        let name = &self.name;
        self.dialect.text(&match self.dialect {
            Dialect::Postgres if self.is_integer() => {
                format!("{name}::bigint * {}", self.scale(unit))
            }
            // SQLite would take text in an integer column for the number that it starts with.
            Dialect::Sqlite if self.is_integer() => {
                format!("iif(typeof({name}) = 'integer', {name} * {}, NULL)", self.scale(unit))
            }
            _ if self.is_integer() => format!("{name} * {}", self.scale(unit)),
            Dialect::MySql => format!("FLOOR(UNIX_TIMESTAMP({name}) * 1000)"),
            Dialect::Postgres => format!("floor(extract(epoch FROM {name}::timestamptz) * 1000)"),
            Dialect::Sqlite => {
                format!("CAST(round(unixepoch({name}, 'auto', 'subsec') * 1000) AS INTEGER)")
            }
        })
    }
}
