//! The sample requests are still written so, and get the sample replies.

use std::fs;
use std::io::{Read, Write};
use std::mem::discriminant;
use std::net::TcpStream;
use std::path::Path;

use plaudit_protocol::{Dialect, Value, resp};

use super::{SAMPLES, copy_of, start};
use crate::harness::{Connection, DIALECTS, Server, Shape, decode, encode};

/// Their replies tell of the version, the process or its files.
const VARYING: [&str; 4] = ["HELLO", "INFO", "COMMAND", "BACKUP"];

fn file_of(dialect: Dialect) -> String {
    format!("wire/{dialect:?}.txt").to_lowercase()
}

fn connect(samples: &Path, dialect: Dialect) -> (Server, TcpStream) {
    let mut server = copy_of(&samples.join("lone"));
    start(&mut server);
    let stream = Connection::open(&server.address, dialect).stream;
    (server, stream)
}

fn exchange(stream: &mut TcpStream, dialect: Dialect, request: &[u8]) -> (Value, Vec<u8>) {
    stream.write_all(request).unwrap();
    let (mut reply, mut buffer) = (Vec::new(), [0; 4096]);
    loop {
        let length = stream.read(&mut buffer).unwrap();
        assert!(length > 0, "the connection closed");
        reply.extend_from_slice(&buffer[..length]);
        if let Some((value, _)) = decode(dialect, &reply) {
            return (value, reply);
        }
    }
}

pub fn write_exchanges(samples: &Path) {
    fs::create_dir_all(samples.join("wire")).unwrap();
    for dialect in DIALECTS {
        let (_server, mut stream) = connect(samples, dialect);
        let (mut text, mut last) = (String::new(), Value::Nil);
        for line in include_str!("requests.txt").lines() {
            let line = match line.strip_suffix("<next>") {
                Some(start) => [start, last.at(1).text()].concat(),
                None => line.into(),
            };
            let (mut request, reply) = (Vec::new(), &mut Vec::new());
            encode(dialect, &line, &mut request);
            (last, *reply) = exchange(&mut stream, dialect, &request);
            let [request, reply] = [&request, reply].map(|bytes| bytes.escape_ascii().to_string());
            text += &format!("{line}\n> \"{request}\"\n< \"{reply}\"\n\n");
        }
        fs::write(samples.join(file_of(dialect)), text).unwrap();
    }
}

fn unquote(line: &str) -> Vec<u8> {
    resp::split_words(line.as_bytes()).unwrap().pop().unwrap()
}

#[test]
fn the_sample_requests_get_the_sample_replies() {
    for dialect in DIALECTS {
        let (_server, mut stream) = connect(&SAMPLES, dialect);
        let text = fs::read_to_string(SAMPLES.join(file_of(dialect))).unwrap();
        for sample in text.split_terminator("\n\n") {
            let [line, request, reply] = sample.lines().collect::<Vec<_>>().try_into().unwrap();
            let (request, reply, mut encoded) = (unquote(request), unquote(reply), Vec::new());
            encode(dialect, line, &mut encoded);
            assert_eq!(encoded, request, "{line} in {dialect:?}");

            let (value, bytes) = exchange(&mut stream, dialect, &request);
            let is_same = match (&decode(dialect, &reply).unwrap().0, &value) {
                // Only an error's first word is for programs.
                (Value::Error(old), Value::Error(new)) => old.code == new.code,
                (old, new) if VARYING.contains(&line.split(' ').next().unwrap()) => {
                    discriminant(old) == discriminant(new)
                }
                _ => bytes == reply,
            };
            assert!(is_same, "in {dialect:?}:\n{sample}\nnow gets \"{}\"", bytes.escape_ascii());
        }
    }
}
