//! Raw bytes on the port.

use std::io::{Read, Write};
use std::net::Shutdown;

use plaudit_protocol::{Dialect, Value};

use crate::harness::{Connection, Server, Shape};

/// All that the server sends until it closes the connection.
fn until_closed(server: &Server, bytes: &[u8], half_close: bool) -> Vec<u8> {
    let mut stream = server.connect().stream;
    stream.write_all(bytes).unwrap();
    if half_close {
        stream.shutdown(Shutdown::Write).unwrap();
    }
    let mut replies = Vec::new();
    stream.read_to_end(&mut replies).unwrap();
    replies
}

#[test]
fn inline_commands_blank_lines_and_a_half_close() {
    let sent = b"LIKE post 1 ann\n\r\n\nRECORD post 1 bo\r\nHELLO 3\nRECORD post 1 bo\n*2\r\n$4\r\nECHO\r\n$3\r\n\xff\r\n\r\n";
    let replies = until_closed(&Server::start(""), sent, true);
    assert!(replies.starts_with(b"*3\r\n:1\r\n:1\r\n:1\r\n$-1\r\n%7\r\n$6\r\nserver\r\n"));
    assert!(replies.ends_with(b"*0\r\n_\r\n$3\r\n\xff\r\n\r\n"));
}

#[test]
fn quit_flushes_earlier_replies_and_runs_nothing_later() {
    let server = Server::start("");
    let replies = until_closed(&server, b"LIKE post 1 ann\r\nQUIT\r\nLIKE post 1 bo\r\n", false);
    assert_eq!(replies, b"*3\r\n:1\r\n:1\r\n:1\r\n+OK\r\n");
    assert_eq!(server.ask("COUNTS post 1").to_string(), "[1]");
}

#[test]
fn a_broken_or_oversized_frame_gets_an_error_and_a_close() {
    let server = Server::start("");
    let endless_line = vec![b'a'; 1 << 20];
    let frames: [&[u8]; 10] = [
        b"*2\r\n$4\r\nECHO\r\n$2147483647\r\n",
        b"*2147483647\r\n",
        b"*1\r\n$-1\r\n",
        b"*1\r\n*1\r\n",
        b"*1\r\n$1\r\nPING\r\n",
        b"ECHO \"open\r\n",
        &endless_line,
        b"\xF7PLD\x01\n\xFF\xFF\xFF\xFF",
        b"\xF7PLD\x01\n\x02\0\0\0\x01\xC3",
        b"\xF7PLD\x00\n",
    ];
    for frame in frames {
        let replies = until_closed(&server, frame, false).escape_ascii().to_string();
        assert!(replies.contains("ERR Protocol error: "), "{}: {replies}", frame.escape_ascii());
    }
}

#[test]
fn a_web_page_posting_to_the_port_runs_nothing() {
    let server = Server::start("");
    for start in ["POST / HTTP/1.1\r\n", "PUT / HTTP/1.1\r\nhost: localhost\r\n"] {
        until_closed(&server, format!("{start}\r\nLIKE post 1 ann\r\n").as_bytes(), false);
    }
    assert_eq!(server.ask("KINDS").to_string(), "[]");
}

#[test]
fn a_pipeline_written_whole_before_any_read_does_not_hang() {
    let server = Server::start("");
    let line =
        |n| if n % 2 == 0 { format!("LIKE post 1 {n}") } else { "LIKERS post 1 LIMIT 9".into() };
    assert_eq!(server.connect().each(0..100_000, line)[99_999].at(0).int(), 50_000);
}

#[test]
fn a_transaction_holds_a_hundred_thousand_commands_and_no_more() {
    let server = Server::start("");
    let mut connection = Connection::open(&server.address, Dialect::Binary);
    connection.ask("MULTI");
    connection.each(0..100_000, |user| format!("LIKE post 1 {user}"));
    assert_eq!(connection.ask("EXEC").at(99_999).to_string(), "[100000, 1, 1]");
    connection.ask("MULTI");
    connection.each(0..100_000, |user| format!("UNLIKE post 1 {user}"));
    let replies = connection.pipeline(&["PING", "EXEC", "COUNTS post 1"]);
    assert!(matches!(replies[..2], [Value::Error(_), Value::Error(_)]));
    assert_eq!(replies[2].to_string(), "[100000]");
}
