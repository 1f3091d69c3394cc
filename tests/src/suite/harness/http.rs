//! HTTP by hand, so that a test decides every header.

use std::io::{Read, Write};
use std::net::TcpStream;

/// The whole response, or as much of it as came.
pub fn exchange(mut stream: impl Read + Write, request: &str) -> String {
    let mut response = Vec::new();
    // A server that refuses a request early may reset the connection after its response.
    let _ = stream.write_all(request.as_bytes());
    let _ = stream.read_to_end(&mut response);
    String::from_utf8(response).unwrap()
}

/// Empty if nothing listens.
pub fn send(address: &str, request: &str) -> String {
    TcpStream::connect(address).map(|stream| exchange(stream, request)).unwrap_or_default()
}

pub fn get(address: &str, path: &str) -> String {
    send(address, &format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n"))
}

#[track_caller]
pub fn status(response: &str) -> u16 {
    response.split(' ').nth(1).expect("no response came").parse().unwrap()
}

pub fn body(response: &str) -> &str {
    response.split_once("\r\n\r\n").unwrap().1
}
