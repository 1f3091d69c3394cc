//! Tests of the real program, through its port, its files and its command line.

mod access;
mod client;
mod command_line;
mod concurrency;
mod console;
mod counters;
mod crashes;
mod docs;
mod events;
mod faults;
mod group;
mod harness;
mod jobs;
mod limits;
mod metrics;
mod mirror;
mod model;
mod random;
mod retries;
mod rules;
mod simulation;
mod stock_clients;
mod tools;
mod transcripts;
mod transfer;
mod wire;
