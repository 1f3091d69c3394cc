//! What a table's own definition cannot tell: which kind a number means, and the unit of times.

use anyhow::{Context, Result, ensure};

/// Before a `target_type` that the mapping lacks, this makes a name that no kind can have.
pub const UNNAMED: char = '#';

/// How a team's tables spell kinds and times.
#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args)]
pub struct Layout {
    /// The number in target_type for each kind, as in post=1,comment=2
    #[arg(long, value_name = "KIND=NUMBER", value_delimiter = ',', value_parser = target_type)]
    pub target_types: Vec<TargetType>,
    /// The unit of 64-bit time columns [default: judged by their values, or else ms]
    #[arg(long, value_name = "UNIT")]
    pub time_unit: Option<TimeUnit>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetType {
    kind: String,
    number: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum TimeUnit {
    #[value(name = "s")]
    Seconds = 1000,
    #[value(name = "ms")]
    Milliseconds = 1,
}

fn target_type(text: &str) -> Result<TargetType> {
    let (kind, number) = text.split_once('=').context("write it as in post=1")?;
    ensure!(!kind.trim().is_empty(), "the kind is missing");
    Ok(TargetType { kind: kind.trim().into(), number: number.trim().parse::<i64>()?.to_string() })
}

impl Layout {
    /// The mapping as its flag spells it.
    pub(super) fn mapping(&self) -> String {
        let pairs = self.target_types.iter().map(|pair| format!("{}={}", pair.kind, pair.number));
        pairs.collect::<Vec<_>>().join(",")
    }

    pub(super) fn parse(mapping: &str, time_unit: TimeUnit) -> Result<Self> {
        let target_types = mapping.split_terminator(',').map(target_type).collect::<Result<_>>()?;
        Ok(Self { target_types, time_unit: Some(time_unit) })
    }

    /// This layout, which a mirror has written by, with the kinds that `given` adds.
    pub(super) fn extended(&self, given: &Layout) -> Result<Self> {
        ensure!(
            given.time_unit.is_none() || given.time_unit == self.time_unit,
            "the mirror has written this database with another --time-unit"
        );
        ensure!(
            given.target_types.is_empty() || !self.target_types.is_empty(),
            "the mirror has written kinds to this database by name, so --target-types cannot apply"
        );
        let mut layout = self.clone();
        let added = given.target_types.iter().filter(|pair| !self.target_types.contains(pair));
        layout.target_types.extend(added.cloned());
        layout.check().with_context(|| format!("this database has {}", self.mapping()))?;
        Ok(layout)
    }

    /// What stands for a kind in `target_type`.
    pub(super) fn target_type<'a>(&'a self, kind: &'a str) -> Option<&'a str> {
        if self.target_types.is_empty() {
            return Some(kind);
        }
        let found = self.target_types.iter().find(|known| known.kind == kind);
        found.map(|known| &*known.number).or(kind.strip_prefix(UNNAMED))
    }

    /// Refuses a mapping that would merge two kinds or split one.
    pub fn check(&self) -> Result<()> {
        for (position, a) in self.target_types.iter().enumerate() {
            for b in &self.target_types[..position] {
                ensure!(
                    (a.kind == b.kind) == (a.number == b.number),
                    "the target types {}={} and {}={} conflict",
                    b.kind,
                    b.number,
                    a.kind,
                    a.number
                );
            }
        }
        Ok(())
    }

    /// The kind that a `target_type` stands for. Without a mapping, kinds are stored by name.
    pub fn kind<'a>(&'a self, target_type: &'a str) -> Option<&'a str> {
        let found = self.target_types.iter().find(|known| known.number == target_type);
        found.map(|known| &*known.kind).or(self.target_types.is_empty().then_some(target_type))
    }
}
