//! Tables shaped like `like_record`.

use anyhow::Result;
use futures_util::TryStreamExt;
use plaudit_client::Status;

use super::{Item, Loader, Place, Reading};
use crate::sql::{Database, DatabaseUrl, SourceRecord, read_records};

pub async fn import(url: &DatabaseUrl, reading: &Reading, loader: &mut Loader) -> Result<()> {
    let mut database = Database::open(url, false).await?;
    for table in &reading.tables {
        let mut records = read_records(&mut database, table, &reading.layout).await?;
        while let Some(record) = records.try_next().await? {
            match record {
                Ok(record) => {
                    let SourceRecord { kind, target, user, .. } = &record;
                    let place = format!("{table}, {kind} {target:?}, user {user:?}");
                    loader.load(Place::Named(place.into()), item(&record, reading)).await?;
                }
                Err(cause) => loader.load(Place::Named((**table).into()), Err(cause)).await?,
            }
        }
    }
    Ok(())
}

fn item<'a>(record: &'a SourceRecord, reading: &'a Reading) -> Result<Item<'a>> {
    let updated = record.updated.or(record.created).unwrap_or(0);
    Ok(Item::Record {
        kind: reading.agreed(&record.kind)?.into(),
        target: (&record.target).into(),
        user: (&record.user).into(),
        liked: record.status != Status::Cancelled,
        created: record.created.unwrap_or(updated),
        updated,
    })
}
