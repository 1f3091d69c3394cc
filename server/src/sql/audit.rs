//! Comparing a database with the server.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use plaudit_client::Client;

use super::changes::Gap;
use super::comparison::{Comparison, Writer};
use super::ledger::Ledger;
use super::lock::CopyLock;
use super::mirror::catch_up;
use super::tables::Tables;
use super::{Database, Layout, repair};

const COPYING: &str = "a full copy to this database has not finished; `plaudit mirror` finishes it";

#[derive(Clone, Debug, clap::Args)]
pub struct AuditOptions {
    /// Make a database that the mirror owns match the server
    #[arg(long, requires = "against")]
    fix: bool,
    /// With --fix, also delete the rows that the server does not know
    #[arg(long, requires = "fix")]
    delete_unknown: bool,
    /// For an application's own tables: how far apart it may make a write's two halves
    #[arg(long, requires = "against", value_name = "TIME", default_value = "2s")]
    #[arg(value_parser = humantime::parse_duration)]
    settle: Duration,
    /// For an application's own tables: also list the records that differ only in update_time
    #[arg(long, requires = "against")]
    times: bool,
    #[command(flatten)]
    layout: Layout,
}

/// Lists the differences on `out`, and fails if any remain.
pub async fn audit(
    client: &Client,
    database: &mut Database,
    options: &AuditOptions,
    out: &mut dyn Write,
) -> Result<()> {
    let Some(ledger) = Ledger::find(database).await? else {
        ensure!(
            !options.fix,
            "--fix changes only a database that the mirror owns; `plaudit mirror --adopt` takes \
             one over"
        );
        let mut comparison = compare_application(client, database, options).await?;
        let found = list(&mut comparison, options.times, out).await?;
        ensure!(found == 0, "the database differs from the server");
        return Ok(());
    };
    let tables = Tables::open(database, "", ledger.layout.extended(&options.layout)?).await?;
    ensure!(tables.layout == ledger.layout, "give new --target-types to `plaudit mirror` first");
    ensure!(!ledger.copying, COPYING);
    let gap = Gap::after(client, ledger.cursor).await?;
    if let (Some(gap @ Gap::Expired), false) = (gap, options.fix) {
        bail!("{gap}, so lag cannot be told from damage; `plaudit mirror` makes a full copy");
    }

    let mut comparison = Comparison::of_server(client, None).await?;
    if options.fix && gap.is_none() {
        // The server's side can only move forward, so the tables must not be behind it.
        ensure!(catch_up(client, database, &tables).await?, COPYING);
    }
    database.begin_snapshot().await?;
    let ledger = Ledger::read(database).await?;
    ensure!(!ledger.copying, COPYING);
    comparison.add_database(database, &tables, !ledger.adopted).await?;
    if gap.is_none() {
        let lag = comparison.cursor.number.saturating_sub(ledger.cursor.number);
        tracing::info!(lag, "allowing for the events that are not mirrored yet");
        comparison.align(client, ledger.cursor).await?;
    }
    comparison.find_differences(&tables, Writer::Mirror).await?;
    let found = list(&mut comparison, true, out).await?;

    let delete = options.delete_unknown;
    let kept = match (options.fix, gap) {
        (false, Some(gap)) => bail!("{gap}"),
        (false, None) if found > 0 => bail!("the database differs from the server"),
        (false, None) => return Ok(()),
        (true, None) => {
            repair::mend(client, database, &tables, &mut comparison, false, delete).await?
        }
        (true, Some(gap)) => {
            tracing::warn!("{gap}; starting a full copy");
            let _until_exit = CopyLock::take(database).await?;
            repair::copy(client, database, &tables, delete).await?
        }
    };
    writeln!(out, "fixed: {}", found.saturating_sub(kept))?;
    ensure!(kept == 0, "rows that the server does not know: {kept}; --delete-unknown deletes them");
    Ok(())
}

/// These tables have no cursor. The first wait lets them get the writes that the export has, and
/// the second lets the server get those that they have.
async fn compare_application(
    client: &Client,
    database: &mut Database,
    options: &AuditOptions,
) -> Result<Comparison> {
    let tables = Tables::open(database, "", options.layout.clone()).await?;
    let mut comparison = Comparison::of_server(client, Some(&tables.layout)).await?;
    tokio::time::sleep(options.settle).await;
    database.begin_snapshot().await?;
    comparison.add_database(database, &tables, false).await?;
    comparison.find_differences(&tables, Writer::Application { settle: options.settle }).await?;
    if !comparison.pages().await?.is_empty() {
        tokio::time::sleep(options.settle).await;
        comparison.excuse_recent_writes(client).await?;
    }
    Ok(comparison)
}

/// Gives how many differences there are. Without `times`, those in times alone are only mentioned.
async fn list(comparison: &mut Comparison, times: bool, out: &mut dyn Write) -> Result<u64> {
    let (mut found, mut unlisted) = (0, 0);
    for page in comparison.pages().await? {
        for difference in comparison.differences(page).await?.iter().filter(|d| !d.is_harmless()) {
            if times || !difference.is_only_in_times() {
                writeln!(out, "{difference}")?;
                found += 1;
            } else {
                unlisted += 1;
            }
        }
    }
    if unlisted > 0 {
        writeln!(out, "records that differ only in update_time, which --times lists: {unlisted}")?;
    }
    for name in &comparison.left_out {
        writeln!(out, "not compared, because --target-types lacks it: {name}")?;
    }
    let [records, counters] = comparison.sizes().await?;
    writeln!(out, "records: {records}, counters: {counters}, differences: {found}")?;
    out.flush()?;
    Ok(found)
}
