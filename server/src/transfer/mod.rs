//! Data in and out of a running server. It uses only the client.

pub mod export;
pub mod import;
mod spreadsheet;
