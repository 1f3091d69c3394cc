//! Statements on many rows of one table, with every value bound.

use std::collections::HashSet;

use anyhow::{Result, bail};

use super::column::Column;
use super::database::Cells;
use super::table::Table;
use super::{Database, Dialect};

/// With six columns this is well under every database's limit on bound values.
pub const ROWS: usize = 1000;
/// SQLite refuses a condition nested 1,000 deep, and planners slow down long before.
const KEYS: usize = 100;

/// Inserts rows that have a value for each placeholder, and ends each statement with `ending`.
pub async fn insert(
    database: &mut Database,
    into: &str,
    placeholders: &[impl AsRef<str>],
    values: &[impl AsRef<str>],
    ending: &str,
) -> Result<()> {
    let placeholders: Vec<_> = placeholders.iter().map(AsRef::as_ref).collect();
    let row = format!("({})", placeholders.join(","));
    for values in values.chunks(ROWS * placeholders.len()) {
        let rows = vec![&*row; values.len() / placeholders.len()].join(",");
        let values: Vec<_> = values.iter().map(AsRef::as_ref).collect();
        database.query(&format!("INSERT INTO {into} VALUES {rows} {ending}"), &values).await?;
    }
    Ok(())
}

/// A table, and the columns that tell its rows apart. Keys are as the table spells them.
pub struct Keyed<'a> {
    pub table: &'a Table,
    pub key: &'a [&'a str],
}

/// A column that an upsert writes besides the key.
pub struct Written<'a> {
    pub name: &'a str,
    pub placeholder: String,
    pub existing: Existing,
}

/// What becomes of the value in a row that is there already.
#[derive(Clone, Copy)]
pub enum Existing {
    Kept,
    Replaced,
    AddedTo,
}

impl Keyed<'_> {
    /// `values` holds each row's key and then its `written` columns. It fails unless every key
    /// ends up in the table exactly as given.
    pub async fn upsert(
        &self,
        database: &mut Database,
        written: &[Written<'_>],
        values: &[String],
    ) -> Result<()> {
        let (table, columns) = (&self.table.quoted, self.table.columns(self.key)?);
        let rows = values.chunks(self.key.len() + written.len());
        for (column, id) in rows.clone().flat_map(|row| columns.iter().zip(row)) {
            if !column.fits(id) {
                let Column { name, type_name, .. } = column;
                bail!("{}.{name} ({type_name}) cannot hold {id:?} exactly", self.table.name);
            }
        }
        let mysql = database.dialect == Dialect::MySql;
        let assignments = written.iter().map(|Written { name, existing, .. }| {
            let new = if mysql { format!("VALUES({name})") } else { format!("excluded.{name}") };
            match existing {
                // Spelled out, so that no ON UPDATE clause changes it.
                Existing::Kept => format!("{name} = {table}.{name}"),
                Existing::Replaced => format!("{name} = {new}"),
                Existing::AddedTo => format!("{name} = {table}.{name} + {new}"),
            }
        });
        let (assignments, key) = (assignments.collect::<Vec<_>>().join(", "), self.key.join(", "));
        let ending = if mysql {
            format!("ON DUPLICATE KEY UPDATE {assignments}")
        } else {
            format!("ON CONFLICT ({key}) DO UPDATE SET {assignments}")
        };
        let names: Vec<_> = written.iter().map(|column| column.name).collect();
        let placeholders: Vec<_> = (columns.iter().map(|column| column.placeholder()))
            .chain(written.iter().map(|column| column.placeholder.clone()))
            .collect();
        let into = format!("{table} ({key}, {})", names.join(", "));
        insert(database, &into, &placeholders, values, &ending).await?;
        if !self.is_exact()? {
            let keys = rows.map(|row| row[..self.key.len()].iter().map(String::as_str).collect());
            self.verify(database, &keys.collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    /// Whether a key that fits can only ever match itself.
    fn is_exact(&self) -> Result<bool> {
        Ok(self.table.columns(self.key)?.iter().all(|c| c.is_integer() || c.bytewise))
    }

    /// Only the database knows what its collations and types merge or rewrite, so ask it.
    async fn verify(&self, database: &mut Database, keys: &[Vec<&str>]) -> Result<()> {
        let stored = self.matching(database, keys).await?;
        let Some(key) = keys.iter().find(|key| !stored.contains(&cells(key))) else {
            return Ok(());
        };
        let other = self.matching(database, std::slice::from_ref(key)).await?;
        let other: Vec<_> = other.into_iter().take(1).flatten().flatten().collect();
        bail!(
            "{} cannot hold {key:?} exactly: it takes that for {other:?}. Give its id columns a \
             type and a collation that compare byte for byte",
            self.table.name
        )
    }

    /// The keys of the rows that the database takes these keys to mean.
    pub async fn matching(
        &self,
        database: &mut Database,
        keys: &[Vec<&str>],
    ) -> Result<HashSet<Cells>> {
        let select =
            format!("SELECT {} FROM {} WHERE", self.table.read(self.key)?, self.table.quoted);
        Ok(self.for_keys(database, &select, keys).await?.into_iter().collect())
    }

    /// Completes an `UPDATE` or `DELETE` that ends in `WHERE` or `AND`, and runs it on the rows
    /// that have exactly these keys: deleting `ann` must spare `Ann`.
    pub async fn change(
        &self,
        database: &mut Database,
        statement: &str,
        mut keys: Vec<Vec<&str>>,
    ) -> Result<()> {
        if !self.is_exact()? {
            let stored = self.matching(database, &keys).await?;
            keys.retain(|key| stored.contains(&cells(key)));
        }
        self.for_keys(database, statement, &keys).await.map(drop)
    }

    pub async fn delete(&self, database: &mut Database, keys: Vec<Vec<&str>>) -> Result<()> {
        self.change(database, &format!("DELETE FROM {} WHERE", self.table.quoted), keys).await
    }

    async fn for_keys(
        &self,
        database: &mut Database,
        statement: &str,
        keys: &[Vec<&str>],
    ) -> Result<Vec<Cells>> {
        let columns = self.table.columns(self.key)?;
        let equal = columns.iter().map(|c| format!("{} = {}", c.name, c.placeholder()));
        // Unlike a list of rows after IN, this form uses the index in all three databases.
        let condition = equal.collect::<Vec<_>>().join(" AND ");
        let possible = keys.iter().filter(|key| columns.iter().zip(*key).all(|(c, id)| c.fits(id)));
        let (values, mut rows) = (possible.flatten().copied().collect::<Vec<_>>(), Vec::new());
        for values in values.chunks(KEYS * columns.len()) {
            let any = vec![&*condition; values.len() / columns.len()].join(" OR ");
            rows.extend(database.query(&format!("{statement} ({any})"), values).await?);
        }
        Ok(rows)
    }
}

pub fn cells(key: &[&str]) -> Cells {
    key.iter().map(|&id| Some(id.into())).collect()
}
