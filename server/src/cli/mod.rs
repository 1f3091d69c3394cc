//! The `plaudit` program.

mod bench;
mod prompt;
mod remote;
mod serve;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;

/// An in-memory like server: exact, durable and spoken to like Redis.
#[derive(Debug, Parser)]
#[command(name = "plaudit", version)]
enum Program {
    /// Run the server
    Serve(serve::Arguments),
    /// Send one command, or open a prompt
    Cli(prompt::Arguments),
    /// Put load on a server and report its speed
    Bench(bench::Arguments),
}

pub fn main() -> ExitCode {
    let program = Program::parse();
    let terminal = std::io::stderr().is_terminal();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(terminal)
        .with_target(false)
        .init();
    let outcome = match program {
        Program::Serve(arguments) => serve::run(arguments),
        Program::Cli(arguments) => prompt::run(arguments),
        Program::Bench(arguments) => bench::run(arguments),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// A runtime on the calling thread alone if `threads` is 1, which spares it all handovers.
fn runtime(threads: usize) -> std::io::Result<tokio::runtime::Runtime> {
    use tokio::runtime::Builder;
    let mut builder =
        if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.worker_threads(threads).enable_all().build()
}
