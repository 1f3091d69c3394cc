//! Golden bytes, and both parsers against split, mangled and random input.

use std::time::{Duration, Instant};

use plaudit_protocol::{Decoded, Decoder, Dialect, Id, Refusal, Replies, Request, binary, resp};

fn request(line: &str) -> Request<'_> {
    resp::read_request(line.split(' ').map(str::as_bytes)).unwrap()
}

const LINES: [&str; 6] = [
    "LIKE post 42 ann AT 5000 DEVICE d IP 10.0.0.1 ID 007",
    "UNLIKE a 18446744073709551616 18446744073709551615",
    "FEED post ann 1 two 3",
    "LIKERS post 1 LIMIT 1000 CURSOR 5-6",
    "HELLO 3 AUTH default secret",
    "KINDS",
];

fn stream(dialect: Dialect) -> Vec<u8> {
    let is_binary = dialect == Dialect::Binary;
    let mut bytes = if is_binary { binary::GREETING.to_vec() } else { Vec::new() };
    for (position, line) in LINES.into_iter().enumerate() {
        match position % 3 {
            _ if is_binary => binary::put_request(&mut bytes, &request(line)),
            2 => bytes.extend(format!("\r\n{line}\n").bytes()),
            _ => resp::put_request(&mut bytes, &request(line)),
        }
    }
    bytes
}

/// What a connection makes of `bytes` when they arrive in pieces of the sizes that `piece` gives.
fn decode(bytes: &[u8], mut piece: impl FnMut() -> usize) -> Vec<String> {
    let (mut decoder, mut seen) = (Decoder::default(), Vec::new());
    let (mut start, mut end) = (0, 0);
    loop {
        match decoder.decode(&bytes[start..end]) {
            Ok(Some((decoded, length))) => {
                assert!(length > 0);
                start += length;
                if !matches!(decoded, Decoded::Blank | Decoded::Greeting) {
                    seen.push(format!("{decoded:?}"));
                }
            }
            Ok(None) if end == bytes.len() => return seen,
            Ok(None) => end = bytes.len().min(end + piece()),
            Err(error) => return [seen, vec![error.to_string()]].concat(),
        }
    }
}

#[test]
fn requests_survive_both_encodings_a_byte_at_a_time() {
    let expected = LINES.map(|line| format!("{:?}", Decoded::Request(request(line))));
    for dialect in [Dialect::Resp2, Dialect::Binary] {
        assert_eq!(decode(&stream(dialect), || 1), expected);
    }
}

#[test]
fn mangled_input_never_panics_and_means_the_same_however_it_is_split() {
    let mut random = fastrand::Rng::with_seed(1);
    let streams = [stream(Dialect::Resp2), stream(Dialect::Binary)];
    for round in 0..30_000 {
        let mut bytes = streams[round % 2].clone();
        for _ in 0..random.usize(1..5) {
            let (at, other) = (random.usize(..bytes.len()), bytes[random.usize(..bytes.len())]);
            match random.u8(..4) {
                0 => bytes[at] = random.u8(..),
                1 => bytes[at] = other,
                2 => bytes.insert(at, other),
                _ => drop(bytes.remove(at)),
            }
        }
        let whole = decode(&bytes, || bytes.len());
        assert_eq!(decode(&bytes, || random.usize(1..9)), whole, "{}", bytes.escape_ascii());
    }
}

#[test]
fn the_largest_requests_a_byte_at_a_time_take_linear_time() {
    let many_words = format!("*140000\r\n{}", "$1\r\na\r\n".repeat(140_000));
    let long_word = format!("*1\r\n$1000000\r\n{}\r\n", "a".repeat(1_000_000));
    let long_line = format!("{}\n", "a ".repeat(500_000));
    for bytes in [many_words, long_word, long_line] {
        let started = Instant::now();
        assert!(decode(bytes.as_bytes(), || 1)[0].contains("unknown command"));
        // Starting over at each byte would take many minutes.
        assert!(started.elapsed() < Duration::from_secs(10));
    }
}

#[test]
fn a_request_has_its_documented_bytes() {
    let mut bytes = Vec::new();
    binary::put_request(&mut bytes, &request("LIKE post 42 ann AT 5000"));
    assert_eq!(bytes, b"\x19\0\0\0\x01\x44post\xC3\x2A\0\0\0\0\0\0\0\x43ann\x00\xC1\x88\x13\0\0");
}

#[test]
fn replies_have_their_documented_bytes() {
    let encoded = |dialect| {
        let mut replies = Replies::new(dialect);
        replies.integers([1, 64, -2]);
        replies.array(3);
        replies.nil();
        replies.id(Id::Number(7));
        replies.map(0);
        replies.status("OK");
        replies.refuse(&Refusal::err("a\nb"));
        replies.bytes.escape_ascii().to_string()
    };
    let resp = |nil, map| {
        format!(r"*3\r\n:1\r\n:64\r\n:-2\r\n*3\r\n{nil}\r\n$1\r\n7\r\n{map}\r\n+OK\r\n-ERR a b\r\n")
    };
    assert_eq!(encoded(Dialect::Resp2), resp("$-1", "*0"));
    assert_eq!(encoded(Dialect::Resp3), resp("_", "%0"));
    let frames: [&[u8]; 4] = [
        b"\x10\0\0\0\x83\x01\xC1\x40\0\0\0\xC2\xFE\xFF\xFF\xFF\xFF\xFF\xFF\xFF",
        b"\x0C\0\0\0\x83\xC0\xC3\x07\0\0\0\0\0\0\0\x80",
        b"\x03\0\0\0\x42OK",
        b"\x0C\0\0\0\xC6\x07\0\0\0ERR a\nb",
    ];
    assert_eq!(encoded(Dialect::Binary), frames.concat().escape_ascii().to_string());
}
