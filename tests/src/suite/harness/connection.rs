use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use plaudit_protocol::{Atom, Dialect, Value, binary, resp};

use super::Shape;

pub const DIALECTS: [Dialect; 3] = [Dialect::Resp2, Dialect::Resp3, Dialect::Binary];

/// Appends a command, given as a line of text.
pub fn encode(dialect: Dialect, line: &str, bytes: &mut Vec<u8>) {
    let words = resp::split_words(line.as_bytes()).unwrap();
    if dialect != Dialect::Binary {
        resp::put_atom(bytes, Atom::Array(words.len() as u32));
        words.iter().for_each(|word| resp::put_atom(bytes, Atom::Bytes(word)));
    } else if let Ok(request) = resp::read_request(words.iter().map(Vec::as_slice)) {
        binary::put_request(bytes, &request);
    } else {
        // The server is to refuse it, so the words go as they are.
        let command = plaudit_protocol::Command::from_name(&words[0]);
        let mut body = vec![command.map_or(0xFF, |command| command as u8)];
        words[1..].iter().for_each(|word| binary::put_atom(&mut body, Atom::Bytes(word)));
        bytes.extend((body.len() as u32).to_le_bytes().into_iter().chain(body));
    }
}

/// The first reply and its length, if it is whole.
pub fn decode(dialect: Dialect, bytes: &[u8]) -> Option<(Value, usize)> {
    if dialect == Dialect::Binary {
        let body = binary::body(bytes)?;
        let mut atoms = binary::Atoms::new(body);
        let value = Value::from_atoms(&mut atoms).unwrap();
        assert_eq!(atoms.next(), None, "a frame holds one value");
        return Some((value, binary::PREFIX_BYTES + body.len()));
    }
    let mut rest = bytes;
    let value = Value::from_atoms(&mut std::iter::from_fn(|| {
        let (atom, length) = resp::read_atom(rest).unwrap()?;
        rest = &rest[length..];
        Some(atom)
    }))?;
    Some((value, bytes.len() - rest.len()))
}

/// A blocking connection that takes commands as lines of text, in any dialect.
pub struct Connection {
    pub stream: TcpStream,
    dialect: Dialect,
    input: Vec<u8>,
    consumed: usize,
}

impl Connection {
    pub fn open(address: &str, dialect: Dialect) -> Self {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        if dialect == Dialect::Binary {
            stream.write_all(&binary::GREETING).unwrap();
            let mut greeting = [0; 6];
            stream.read_exact(&mut greeting).unwrap();
            assert_eq!(greeting, binary::GREETING);
        }
        let mut connection = Self { stream, dialect, input: Vec::new(), consumed: 0 };
        if dialect == Dialect::Resp3 {
            connection.ask("HELLO 3");
        }
        connection
    }

    /// Writes all the commands at once.
    pub fn send(&mut self, lines: &[impl AsRef<str>]) -> io::Result<()> {
        let mut bytes = Vec::new();
        lines.iter().for_each(|line| encode(self.dialect, line.as_ref(), &mut bytes));
        self.stream.write_all(&bytes)
    }

    /// The next reply, or `None` once the connection has closed.
    pub fn receive(&mut self) -> Option<Value> {
        loop {
            if let Some((value, length)) = decode(self.dialect, &self.input[self.consumed..]) {
                self.consumed += length;
                return Some(value);
            }
            self.input.drain(..std::mem::take(&mut self.consumed));
            let mut buffer = vec![0; self.input.len().max(16 << 10)];
            match self.stream.read(&mut buffer) {
                Ok(0) => return None,
                Ok(length) => self.input.extend_from_slice(&buffer[..length]),
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return None,
                Err(error) => panic!("no reply: {error}"),
            }
        }
    }

    pub fn pipeline(&mut self, lines: &[impl AsRef<str>]) -> Vec<Value> {
        self.send(lines).unwrap();
        lines.iter().map(|_| self.receive().expect("the connection closed")).collect()
    }

    pub fn ask(&mut self, line: &str) -> Value {
        self.pipeline(&[line]).remove(0)
    }

    /// All the events that `EVENTS` gives with these options, of which `AFTER` must be the first.
    pub fn events(&mut self, options: &str) -> Vec<Value> {
        let filters = options
            .strip_prefix("AFTER ")
            .map_or(options, |rest| rest.split_once(' ').unwrap_or_default().1);
        let (mut events, mut line) = (Vec::new(), format!("EVENTS {options} LIMIT 1000"));
        loop {
            let page = self.ask(&line);
            events.extend_from_slice(page.at(1).items());
            let next = format!("EVENTS AFTER {} {filters} LIMIT 1000", page.at(0).text());
            if std::mem::replace(&mut line, next) == line {
                return events;
            }
        }
    }

    /// Pipelines one command for each of `numbers`, none of which may fail.
    pub fn each(
        &mut self,
        numbers: std::ops::Range<u64>,
        line: impl Fn(u64) -> String,
    ) -> Vec<Value> {
        let replies = self.pipeline(&numbers.map(line).collect::<Vec<_>>());
        assert_eq!(replies.iter().find(|reply| matches!(reply, Value::Error(_))), None);
        replies
    }
}
