//! `plaudit completions`: scripts for shells.

use std::io::{Write, stdout};

use clap_complete::Shell;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    shell: Shell,
}

pub fn run(Arguments { shell }: Arguments, mut program: clap::Command) -> anyhow::Result<()> {
    // The library panics if a write fails, as one to a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, "plaudit", &mut script);
    Ok(stdout().write_all(&script)?)
}
