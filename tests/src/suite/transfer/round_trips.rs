//! Exports, and importing them again.

use std::collections::BTreeSet;

use super::{contents, digest, import};
use crate::command_line::{failure, success};
use crate::harness::{Server, Shape};

const AWKWARD_IDS: [&str; 16] = [
    "7",
    "007",
    "18446744073709551615",
    "18446744073709551616",
    "=1+1",
    "+7",
    "-7",
    "@sum",
    " =a ",
    "'",
    "'=a",
    "a;=b",
    "a,\"b\"",
    "1.23E+17",
    "NULL",
    "zoë",
];

fn server_with_everything() -> Server {
    let server = Server::start("--shards 3");
    let mut connection = server.connect();
    let id = |number: u64| format!("{:?}", AWKWARD_IDS[number as usize % 16]);
    connection.each(0..256, |n| format!("LIKE -k {} {} AT {n}", id(n), id(n / 16)));
    connection.each(0..50, |n| format!("UNLIKE -k {} {} AT {}", id(n), id(n / 3), 1000 + n));
    connection.each(0..16, |n| format!("SETCOUNT n {} {}", id(n), i64::MAX - n as i64));
    connection.each(0..20_000, |n| format!("VIEW v {} {n}", id(n.min(15))));
    let others = [
        "SETCOUNT n low -9223372036854775808",
        "SETCOUNT v unseen 5",
        "SETSTANDING =1+1 banned",
        "SETSTANDING 007 held FOR 3600",
    ];
    connection.each(0..4, |n| others[n as usize].into());
    server
}

#[test]
fn an_export_in_either_format_gives_the_same_digest() {
    let source = server_with_everything();
    for format in ["jsonl", "csv"] {
        let (copy, export) =
            (Server::start(""), success(source.tool(&format!("export --format {format}"))));
        success(import(&copy, "", &export));
        assert_eq!(digest(&copy), digest(&source), "{format}");
        assert!(success(import(&copy, "", &export)).contains(" 0 loaded"));
        assert_eq!(digest(&copy), digest(&source), "{format}");
    }
}

#[test]
fn no_exported_id_is_a_formula() {
    let rows = contents(&server_with_everything());
    let records: Vec<_> = rows.iter().filter(|row| row.starts_with("record,")).collect();
    assert_eq!(records.len(), 256);
    for cell in records.iter().flat_map(|row| row.split([',', ';'])) {
        assert!(!cell.trim_start_matches(['"', ' ']).starts_with(['=', '+', '-', '@']), "{cell}");
    }
}

#[test]
fn an_export_that_is_not_whole_is_noticed() {
    let (source, copy) = (Server::start(""), Server::start(""));
    source.connect().each(0..2, |n| format!("LIKE post {n} ann AT 1700000000000"));
    for format in ["jsonl", "csv"] {
        let export = success(source.tool(&format!("export --format {format}")));
        let lines: Vec<_> = export.split_inclusive('\n').collect();
        for position in 0..lines.len() {
            let before = lines[..position].concat();
            failure(import(&copy, "", &before));
            failure(import(
                &copy,
                "",
                before.clone() + &lines[position][..lines[position].len() - 7],
            ));
            failure(import(&copy, "", before + &lines[position + 1..].concat()));
        }
    }
    assert_eq!(digest(&copy), digest(&source), "a row that was cut has been loaded");
}

#[test]
fn a_truncated_export_in_a_file_loads_nothing() {
    let (source, copy) = (Server::start(""), Server::start(""));
    source.connect().each(0..3_000, |n| format!("LIKE post {n} ann"));
    for format in ["jsonl", "csv"] {
        let export = success(source.tool(&format!("export --format {format}")));
        std::fs::write(copy.home().join("whole"), &export).unwrap();
        success(copy.tool("import whole --dry-run"));
        std::fs::write(copy.home().join("cut"), &export[..export.len() - 40]).unwrap();
        let message = failure(copy.tool("import whole cut"));
        assert!(message.contains("cut: the export is truncated"), "{message}");
    }
    assert!(contents(&copy).is_empty());
}

#[test]
fn an_export_under_writes_is_the_instant_of_its_cursor() {
    let server = Server::start("");
    let like = |n: u64| format!("LIKE post {} {n}", n % 97);
    server.connect().each(0..20_000, like);
    let (export, written) = std::thread::scope(|scope| {
        let export = scope.spawn(|| success(server.tool("export")));
        let (mut connection, mut written) = (server.connect(), 20_000);
        while !export.is_finished() {
            written += connection.each(written..written + 20, like).len() as u64;
        }
        (export.join().unwrap(), written)
    });
    let parse = |line| serde_json::from_str::<serde_json::Value>(line).unwrap();
    let rows: Vec<_> = export.lines().map(parse).collect();
    let after = format!("events --after {}", rows[0]["cursor"].as_str().unwrap());
    let events = success(server.tool(&after));
    let events: Vec<_> = events.lines().map(parse).collect();
    let users: Vec<_> = rows.iter().chain(&events).filter_map(|row| row["user"].as_str()).collect();
    assert_eq!([users.len(), BTreeSet::from_iter(&users).len()], [written as usize; 2]);
    assert_eq!(server.ask("KINDS").at(0).at(3).int(), written as i64);
}
