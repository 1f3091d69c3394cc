//! SQL tables, whose columns are understood like a file's header.

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use plaudit_client::Status;

use super::columns::{Layout, Role};
use super::{Item, Loader, Place, Reading};
use crate::sql::{Database, DatabaseUrl, SourceColumns, SourceRecord, SourceTable};

pub async fn import(url: &DatabaseUrl, reading: &Reading, loader: &mut Loader) -> Result<()> {
    let mut database = Database::open(url, false).await?;
    for name in &reading.tables {
        let table = SourceTable::open(&mut database, name).await?;
        let header = table.column_names();
        let layout = layout(&header, reading).with_context(|| name.clone())?;
        layout.remarks(&header).iter().for_each(|it| loader.note(format_args!("{name}: {it}")));
        let [kind, target, user, status, created, updated] =
            [Role::Kind, Role::Target, Role::User, Role::Status, Role::Created, Role::Time]
                .map(|role| layout.position(role));
        let columns = SourceColumns { kind, target, user, status, created, updated };
        let mut records = table.read(&mut database, columns, &reading.layout).await?;
        while let Some(record) = records.try_next().await? {
            match record {
                Ok(record) => {
                    let SourceRecord { kind, target, user, .. } = &record;
                    let place = format!("{name}, {kind} {target:?}, user {user:?}");
                    loader
                        .load(Place::Named(place.into()), item(&record, &layout, reading))
                        .await?;
                }
                Err(cause) => loader.load(Place::Named((**name).into()), Err(cause)).await?,
            }
        }
    }
    Ok(())
}

fn layout(header: &[String], reading: &Reading) -> Result<Layout> {
    let layout = Layout::from_header(header, &reading.columns)?;
    ensure!(layout.has(Role::User), "no column is the user; give --columns user=NAME");
    layout.check(reading.default_kind.is_some()).map(|()| layout)
}

fn item<'a>(record: &'a SourceRecord, layout: &Layout, reading: &'a Reading) -> Result<Item<'a>> {
    let (created, updated) = reading.record_times(layout, record.created, record.updated)?;
    let kind = &*record.kind;
    Ok(Item::Record {
        kind: if kind.is_empty() { reading.kind(kind) } else { reading.agreed(kind) }?.into(),
        target: (&record.target).into(),
        user: (&record.user).into(),
        liked: record.status != Status::Cancelled,
        created,
        updated,
    })
}
