//! What a table's own definition cannot tell: which kind a number means, and the unit of times.

use anyhow::{Context, Result, ensure};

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
    /// Refuses a mapping that would merge two kinds or split one.
    pub(super) fn check(&self) -> Result<()> {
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
    pub(super) fn kind<'a>(&'a self, target_type: &'a str) -> Option<&'a str> {
        let found = self.target_types.iter().find(|known| known.number == target_type);
        found.map(|known| &*known.kind).or(self.target_types.is_empty().then_some(target_type))
    }
}
