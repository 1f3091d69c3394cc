//! `plaudit import`, `plaudit export` and `plaudit events`.

mod events;
mod files;
mod interruptions;
mod migration;
mod redis;
mod round_trips;
mod tables;

use std::io::Write;
use std::process::{Output, Stdio};

use plaudit_protocol::Value;

use crate::command_line::success;
use crate::harness::Server;

/// Imports these bytes from standard input.
fn import(server: &Server, flags: &str, input: impl AsRef<[u8]>) -> Output {
    let mut command = server.tool_command(&format!("import - {flags}"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let (mut pipe, input) = (child.stdin.take().unwrap(), input.as_ref());
    std::thread::scope(|scope| {
        // An import that stops early does not read it all.
        scope.spawn(move || pipe.write_all(input).ok());
        child.wait_with_output().unwrap()
    })
}

/// The rows of a CSV export, sorted, without its frame and the empty cells at their ends.
fn contents(server: &Server) -> Vec<String> {
    let export = success(server.tool("export --format csv"));
    let mut rows: Vec<_> =
        export.lines().skip(2).map(|row| row.trim_end_matches(',').into()).collect();
    rows.pop();
    rows.sort();
    rows
}

fn digest(server: &Server) -> Value {
    server.ask("DIGEST")
}
