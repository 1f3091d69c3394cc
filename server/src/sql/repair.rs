//! Making a mirror's tables match the server: all of them in a full copy, or the rows that an
//! audit found.

use anyhow::{Result, ensure};
use plaudit_client::Client;

use super::Database;
use super::changes::Changes;
use super::comparison::{Comparison, Writer};
use super::ledger::Ledger;
use super::tables::Tables;
use crate::progress::Progress;

/// Writes the rows that differ from one instant of the server, and moves the cursor to it. The
/// caller holds the [`CopyLock`](super::lock::CopyLock). Gives how many unknown rows it kept.
pub async fn copy(
    client: &Client,
    database: &mut Database,
    tables: &Tables,
    delete_unknown: bool,
) -> Result<u64> {
    let mut comparison = Comparison::of_server(client, None).await?;
    let cursor = comparison.cursor;
    // From here other mirrors stand back, and after a kill the next one starts the copy again.
    let ledger = Ledger::lock(database).await?;
    Ledger::advance(database, cursor, true, 0).await?;
    database.commit().await?;

    database.begin_snapshot().await?;
    comparison.add_database(database, tables, !ledger.adopted).await?;
    comparison.find_differences(tables, Writer::Mirror).await?;
    let kept = mend(client, database, tables, &mut comparison, true, delete_unknown).await?;
    let lag = client.latest_cursor().await?.number.saturating_sub(cursor.number);
    Ledger::advance(database, cursor, false, lag).await?;
    let [records, counters] = comparison.sizes().await?;
    tracing::info!(records, counters, %cursor, "the full copy is done");
    Ok(kept)
}

/// Writes the differences, each with its value at the cursor that the tables have at that moment,
/// so a mirror may run meanwhile. Gives how many unknown rows it kept.
pub async fn mend(
    client: &Client,
    database: &mut Database,
    tables: &Tables,
    comparison: &mut Comparison,
    copying: bool,
    delete_unknown: bool,
) -> Result<u64> {
    let (pages, mut kept) = (comparison.pages().await?, 0);
    let mut progress = Progress::new("writing the database", pages.len() as u64);
    for (done, page) in (1..).zip(pages) {
        // Most of the way is covered before the lock, so that a mirror hardly waits.
        comparison.advance_server(client, Ledger::read(database).await?.cursor).await?;
        let ledger = Ledger::lock(database).await?;
        comparison.advance_server(client, ledger.cursor).await?;
        ensure!(
            (ledger.cursor, ledger.copying) == (comparison.cursor, copying),
            "the database was restored or copied to meanwhile; run this again"
        );
        let mut changes = Changes::default();
        for difference in comparison.differences(page).await? {
            let unknown = difference.ours.is_none() && difference.theirs.is_some();
            kept += u64::from(unknown && !delete_unknown && !difference.is_harmless());
            difference.mend(&mut changes, delete_unknown)?;
        }
        tables.apply(database, &changes).await?;
        database.commit().await?;
        progress.set(done);
    }
    Ok(kept)
}
