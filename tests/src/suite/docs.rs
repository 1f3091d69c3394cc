//! The docs say what the program does.

use std::path::{Path, PathBuf};

use crate::transcripts;

pub fn page(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name)
}

#[test]
fn the_command_reference_is_current() {
    let (path, current) = (page("docs/commands.md"), plaudit_protocol::reference::markdown());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &current).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == current, "run the tests with UPDATE_DOCS=1");
}

#[test]
fn every_transcript_in_the_docs_runs() {
    let pages = std::fs::read_dir(page("docs")).unwrap().map(|page| page.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let mut transcripts = 0;
    for path in pages.chain([page("README.md")]) {
        for block in std::fs::read_to_string(path).unwrap().split("```transcript\n").skip(1) {
            transcripts::check(block.split_once("```").unwrap().0);
            transcripts += 1;
        }
    }
    assert!(transcripts > 0);
}

/// The Rust files at or under a path, apart from unit tests that have a file of their own.
fn sources(path: PathBuf) -> Vec<PathBuf> {
    if let Ok(listing) = std::fs::read_dir(&path) {
        return listing.flat_map(|item| sources(item.unwrap().path())).collect();
    }
    let is_source = path.extension().is_some_and(|it| it == "rs") && !path.ends_with("tests.rs");
    Vec::from_iter(is_source.then_some(path))
}

#[test]
fn the_servers_imports_point_down_the_table_of_modules() {
    let map = std::fs::read_to_string(page("docs/architecture.md")).unwrap();
    let table = map.split_once("| Module | Job |").unwrap().1.split_once("\n\n").unwrap().0;
    let cells = table.lines().filter_map(|row| row.split('|').nth(1));
    let modules: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let name = |module: &str| module.split(['/', '.']).next().unwrap().to_owned();
    for (row, module) in modules.iter().enumerate() {
        let below: Vec<_> = modules[row..].iter().map(|module| name(module)).collect();
        for file in sources(page("server/src").join(module)) {
            for path in std::fs::read_to_string(&file).unwrap().split("crate::").skip(1) {
                let used = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
                assert!(below.contains(&used.into()), "{} uses {used}", file.display());
            }
        }
    }
}
