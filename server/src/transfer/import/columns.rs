//! Which column holds what.

use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use plaudit_protocol::quoted;

use super::time::Unit;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Kind,
    Target,
    User,
    Time,
    Created,
    Status,
    Count,
    Type,
    Sketch,
    Standing,
    Until,
    Cursor,
}

/// In the order of `Role`: the names that each goes by, its own first, without case or punctuation.
const ROLES: [(Role, &[&str]); 12] = [
    (Role::Kind, &["kind", "targettype"]),
    (Role::Target, &["target", "targetid"]),
    (Role::User, &["user", "userid"]),
    (Role::Time, &["time", "updated", "updatedat", "updatetime", "timestamp", "likedat", "date"]),
    (Role::Created, &["created", "createdat", "createtime"]),
    (Role::Status, &["status", "liked", "action"]),
    (Role::Count, &["count", "likecount"]),
    (Role::Type, &["type"]),
    (Role::Sketch, &["sketch"]),
    (Role::Standing, &["standing"]),
    (Role::Until, &["until"]),
    (Role::Cursor, &["cursor"]),
];

impl Role {
    pub fn name(self) -> &'static str {
        ROLES[self as usize].1[0]
    }

    fn of(header: &str) -> Option<Self> {
        let header = folded(header);
        let is_named = |role, name: &&str| {
            header.strip_prefix(name).is_some_and(|rest| {
                let is_time = matches!(role, Role::Time | Role::Created | Role::Until);
                rest.is_empty() || is_time && (rest == "utc" || Unit::named(rest).is_some())
            })
        };
        let found = ROLES.iter().find(|(role, names)| names.iter().any(|it| is_named(*role, it)));
        found.map(|&(role, _)| role)
    }
}

pub fn folded(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The unit at the end of a name such as `updated_ms` or `Time (s)`.
fn unit_in(name: &str) -> Option<Unit> {
    let mut words = name.rsplit(|letter: char| !letter.is_alphanumeric());
    Unit::named(&words.find(|word| !word.is_empty())?.to_lowercase())
}

/// One item of `--columns`.
#[derive(Clone, Debug)]
pub struct Choice {
    role: Role,
    /// Empty if no column has the role.
    column: String,
}

impl FromStr for Choice {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let choice = text.split_once('=').and_then(|(role, column)| {
            Some(Self { role: Role::of(role)?, column: column.trim().into() })
        });
        choice.context("must be kind, target, user, time, created, status or count, then =COLUMN")
    }
}

#[derive(Clone, Debug, Default)]
pub struct Layout {
    columns: [Option<(usize, Option<Unit>)>; ROLES.len()],
}

impl Layout {
    pub fn from_header(names: &[String], choices: &[Choice]) -> Result<Self> {
        let mut layout = Self::default();
        for Choice { role, column } in choices.iter().filter(|choice| !choice.column.is_empty()) {
            let is_exact = names.iter().any(|name| name.trim() == column);
            let is_chosen = |name: &str| match is_exact {
                true => name.trim() == column,
                false => folded(name) == folded(column),
            };
            for position in (0..names.len()).filter(|&position| is_chosen(&names[position])) {
                layout.assign(*role, position, names)?;
            }
            ensure!(layout.has(*role), "no column is named {}", quoted(column.as_bytes()));
        }
        for (position, name) in names.iter().enumerate() {
            if let Some(role) = Role::of(name)
                && !choices.iter().any(|choice| choice.role == role)
                && !layout.positions().any(|taken| taken == position)
            {
                layout.assign(role, position, names)?;
            }
        }
        Ok(layout)
    }

    /// The layout of a file without a header, if the choices are numbers.
    pub fn from_numbers(choices: &[Choice]) -> Option<Self> {
        let mut layout = Self::default();
        for Choice { role, column } in choices.iter().filter(|choice| !choice.column.is_empty()) {
            layout.columns[*role as usize] =
                Some((column.parse::<usize>().ok()?.checked_sub(1)?, None));
        }
        (layout.positions().count() > 0).then_some(layout)
    }

    fn assign(&mut self, role: Role, position: usize, names: &[String]) -> Result<()> {
        let column = (position, unit_in(&names[position]));
        if let Some((earlier, _)) = self.columns[role as usize].replace(column) {
            let [one, other] = [earlier, position].map(|it| quoted(names[it].as_bytes()));
            bail!("both {one} and {other} may be the {0}; give --columns {0}=NAME", role.name());
        }
        Ok(())
    }

    /// Fails unless rows can be made from these columns.
    pub fn check(&self, has_default_kind: bool) -> Result<()> {
        ensure!(self.has(Role::Target), "no column is the target; give --columns target=NAME");
        ensure!(
            self.has(Role::User) || self.has(Role::Count),
            "no column is the user or the count; give --columns user=NAME or count=NAME"
        );
        ensure!(
            self.has(Role::Kind) || has_default_kind,
            "no column is the kind; give --kind, or --columns kind=NAME"
        );
        Ok(())
    }

    /// What the operator should know of this reading of the header.
    pub fn remarks(&self, names: &[String]) -> Vec<String> {
        let is_export = self.has(Role::Cursor);
        let is_used = |position| match self.position(Role::Type) == Some(position) {
            true => is_export,
            false => self.positions().any(|used| used == position),
        };
        let ignored = (0..names.len()).filter(|&it| !is_used(it) && !names[it].trim().is_empty());
        let ignored: Vec<_> = ignored.map(|position| quoted(names[position].as_bytes())).collect();
        let mut remarks = Vec::new();
        if !ignored.is_empty() {
            remarks.push(format!("ignoring {}; --columns maps other names", ignored.join(", ")));
        }
        if self.has(Role::User) && !self.has_times() {
            remarks.push("there is no time column, so records load at time 0".into());
        }
        remarks
    }

    /// How much a row looks like a header.
    pub fn likeness(names: &[String], choices: &[Choice]) -> usize {
        let is_chosen = |name| choices.iter().any(|it| folded(&it.column) == folded(name));
        let named = names.iter().filter(|name| !folded(name).is_empty());
        named.filter(|name| Role::of(name).is_some() || is_chosen(name)).count()
    }

    #[inline]
    pub fn position(&self, role: Role) -> Option<usize> {
        self.columns[role as usize].map(|(position, _)| position)
    }

    pub fn unit(&self, role: Role) -> Option<Unit> {
        self.columns[role as usize]?.1
    }

    pub fn has(&self, role: Role) -> bool {
        self.position(role).is_some()
    }

    pub fn has_times(&self) -> bool {
        self.has(Role::Time) || self.has(Role::Created)
    }

    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.columns.iter().flatten().map(|&(position, _)| position)
    }
}
