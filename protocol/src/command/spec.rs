//! A command's row as data.

use std::fmt::Write;

use super::{Command, Repeat};
use crate::{Atom, Refusal};

/// What a command does to the server, which decides who may run it and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Goes through the log.
    Write,
    /// Looks at the data at one instant.
    Read,
    /// Reads the history, and may wait for more.
    History,
    /// Goes through the log by itself, and replies when the job that it starts is done.
    Moderate,
    /// Works through all the data.
    Admin,
    /// Concerns the connection or describes the server.
    Connection,
    /// Like `Connection`, but allowed before signing in.
    Greeting,
}

#[derive(Debug)]
pub struct Spec {
    pub name: &'static str,
    pub class: Class,
    pub summary: &'static str,
    pub reply: &'static str,
    /// Positional arguments first, then options.
    pub arguments: &'static [ArgumentSpec],
}

#[derive(Debug)]
pub struct ArgumentSpec {
    pub name: &'static str,
    /// The word that announces an option.
    pub word: Option<&'static str>,
    pub integer: bool,
    pub repeat: Repeat,
}

impl Spec {
    /// The command as it is typed, such as `LIKERS kind target [LIMIT n] [CURSOR cursor]`.
    pub fn syntax(&self) -> String {
        let mut syntax = self.name.to_owned();
        for ArgumentSpec { name, word, repeat, .. } in self.arguments {
            let _ = match (word, repeat) {
                (Some(word), _) if name.is_empty() => write!(syntax, " [{word}]"),
                (Some(word), _) => write!(syntax, " [{word} {name}]"),
                (None, Repeat::Once | Repeat::Phrase) => write!(syntax, " {name}"),
                (None, Repeat::Optional) => write!(syntax, " [{name}]"),
                (None, Repeat::Many) => write!(syntax, " [{name} ...]"),
            };
        }
        syntax
    }
}

impl Command {
    /// Ignores case.
    #[inline(always)]
    pub fn from_name(name: &[u8]) -> Result<Command, Refusal> {
        let found = Command::from_uppercase(name);
        let found = found.or_else(|| Command::from_other_case(name));
        found.ok_or_else(|| unknown(&crate::quoted(name)))
    }

    #[inline(never)]
    fn from_other_case(name: &[u8]) -> Option<Command> {
        let named = |command: &&Command| command.spec().name.as_bytes().eq_ignore_ascii_case(name);
        Command::ALL.iter().find(named).copied()
    }

    #[cold]
    pub(super) fn refuse(self, argument: &str, cause: &str) -> Refusal {
        Refusal::err(format_args!("{argument} {cause}; usage: {}", self.spec().syntax()))
    }

    #[cold]
    pub(super) fn refuse_extra(self, atom: Atom<'_>) -> Refusal {
        // A word too many after AUTH is most likely part of a password.
        let shown = if self == Command::Auth { "a third word".into() } else { atom.shown() };
        self.refuse(&shown, "is not an option or argument here")
    }
}

#[cold]
pub(super) fn unknown(shown: &str) -> Refusal {
    Refusal::err(format_args!("unknown command {shown}"))
}

/// Whether `atom` announces the option `word`, which is at `position` among its command's.
#[inline]
pub(super) fn announces(atom: Atom<'_>, position: &mut i64, word: &str) -> bool {
    *position += 1;
    match atom {
        Atom::Bytes(text) => text.eq_ignore_ascii_case(word.as_bytes()),
        _ => atom == Atom::Integer(*position),
    }
}
