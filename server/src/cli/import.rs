//! `plaudit import`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::remote::Remote;
use crate::transfer::import::{Loader, Reading, Source, Totals};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A CSV, TSV or JSON Lines file, - for standard input, or a mysql://, postgres://, sqlite://,
    /// redis:// or rediss:// URL
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// Read and check every row, without a server
    #[arg(long)]
    dry_run: bool,
    /// Leave alone every record that the server has
    #[arg(long)]
    only_missing: bool,
    /// Stop once there are more bad rows than this
    #[arg(long, value_name = "N", default_value_t = 1000)]
    max_bad_rows: u64,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments { sources, dry_run, only_missing, max_bad_rows, remote, reading } = arguments;
    let sources = sources.into_iter().map(|source| Source::new(source, &reading));
    let sources = sources.collect::<Result<Vec<_>>>()?;
    let runtime = super::runtime(1)?;
    let client = (!dry_run).then(|| runtime.block_on(remote.connect_to_group())).transpose()?;
    let mut loader = Loader::new(client, only_missing, max_bad_rows);
    let outcome =
        sources.iter().try_for_each(|it| runtime.block_on(it.import(&reading, &mut loader)));
    let Totals { read, changed, unchanged, bad } = loader.finish();
    let fates = match dry_run {
        true => format!("{} good, {bad} bad; nothing was loaded", read - bad),
        false => format!("{changed} loaded, {unchanged} changed nothing, {bad} bad"),
    };
    writeln!(stdout(), "read {read} rows: {fates}")?;
    outcome?;
    ensure!(bad == 0, "{bad} of {read} rows are bad; mend them and import again");
    Ok(())
}
