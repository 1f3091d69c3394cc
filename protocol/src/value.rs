//! A whole reply as a tree, for callers that do not know its shape in advance.

use std::fmt;

use crate::{Atom, Refusal};

/// Deeper than any reply, and shallow enough for the stack.
const DEPTH: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Integer(i64),
    Text(String),
    Nil,
    Array(Vec<Value>),
    Error(Refusal),
}

impl Value {
    /// Takes one value's atoms. `None` if they run out or nest too deeply.
    pub fn from_atoms<'a>(atoms: &mut impl Iterator<Item = Atom<'a>>) -> Option<Value> {
        Self::nested(atoms, DEPTH)
    }

    fn nested<'a>(atoms: &mut impl Iterator<Item = Atom<'a>>, depth: usize) -> Option<Value> {
        Some(match atoms.next()? {
            Atom::Integer(number) => Value::Integer(number),
            Atom::Bytes(bytes) => Value::Text(String::from_utf8_lossy(bytes).into()),
            Atom::Decimal(number) => Value::Text(number.to_string()),
            Atom::Nil => Value::Nil,
            Atom::Error(text) => Value::Error(Refusal::from_text(text)),
            Atom::Array(items) => {
                let depth = depth.checked_sub(1)?;
                Value::Array((0..items).map(|_| Self::nested(atoms, depth)).collect::<Option<_>>()?)
            }
        })
    }
}

/// One line in the notation of the docs, such as `[2, nil, [["ann", 5000]]]`.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Integer(number) => write!(f, "{number}"),
            Value::Text(text) => write!(f, "{text:?}"),
            Value::Nil => f.write_str("nil"),
            Value::Error(refusal) => write!(f, "(error) {refusal}"),
            Value::Array(items) => {
                f.write_str("[")?;
                for (position, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", if position == 0 { "" } else { ", " })?;
                }
                f.write_str("]")
            }
        }
    }
}
