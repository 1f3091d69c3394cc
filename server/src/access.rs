//! Who may do what.

use std::collections::BTreeMap;
use std::fmt;

use plaudit_protocol::{Class, Request, Scope};
use ring::digest::{SHA256, digest};
use ring::hmac;
use serde::{Deserialize, Deserializer, Serialize, de};
use subtle::ConstantTimeEq;

/// The user that `AUTH password` means, and that the admin password belongs to.
pub const DEFAULT_USER: &str = "default";

/// Each role may do all that the ones before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Read,
    Write,
    Moderate,
    Admin,
}

impl Role {
    /// `None` for what needs no signing in.
    #[inline(always)]
    pub fn needed_for(request: &Request<'_>) -> Option<Role> {
        Some(match (request.command().spec().class, request) {
            (
                _,
                Request::LoadRecord { .. }
                | Request::LoadCount { .. }
                | Request::LoadStanding { .. },
            )
            | (_, Request::Purge { scope: Scope::Kind(_) })
            | (Class::Admin, _) => Role::Admin,
            // Flags hold devices and addresses.
            (Class::Moderate, _) | (_, Request::Flags { .. }) => Role::Moderate,
            (Class::Write, _) => Role::Write,
            (Class::Connection | Class::Read | Class::History, _) => Role::Read,
            (Class::Greeting, _) => return None,
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct User {
    pub password: Secret,
    pub role: Role,
}

/// With no users at all, everyone is an admin.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Users(pub BTreeMap<String, User>);

impl Users {
    pub fn is_open(&self) -> bool {
        self.0.is_empty()
    }

    pub fn sign_in(&self, name: &[u8], password: &[u8]) -> Option<Role> {
        // Hashed before the user is looked for, so that an unknown name takes as long.
        let attempt = Secret::new(password);
        let user = self.0.get(str::from_utf8(name).ok()?)?;
        bool::from(user.password.0.ct_eq(&attempt.0)).then_some(user.role)
    }
}

/// A password's hash: all that is kept of it, and the same length whatever its own.
#[derive(Clone)]
pub struct Secret(Vec<u8>);

impl Secret {
    /// For proving that it is known without showing it.
    pub fn key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &self.0)
    }

    pub fn new(password: &[u8]) -> Self {
        Self(digest(&SHA256, password).as_ref().to_vec())
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer) {
            Ok(password) if !password.is_empty() => Ok(Self::new(password.as_bytes())),
            // The library's own message would quote the value.
            _ => Err(de::Error::custom("a password must be a string that is not empty")),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}
