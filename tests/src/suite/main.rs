//! Tests of the real program, through its port, its files and its command line.

mod client;
mod command_line;
mod concurrency;
mod crashes;
mod docs;
mod harness;
mod model;
mod random;
mod transcripts;
mod wire;
