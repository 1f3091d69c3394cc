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
