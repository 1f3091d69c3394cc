//! The forms that settings take, checked alike in flags and in the file.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::{NonZeroU8, NonZeroU16, NonZeroU32};
use std::str::FromStr;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use plaudit_protocol::Kind;
use serde::{Deserialize, Deserializer, de};

use super::{DEFAULT_ADDRESS, LEAST_MEMORY, MAX_SHARDS};
use crate::state::MAX_TOKENS;

#[derive(Clone, Copy, Debug)]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let found = text.to_socket_addrs().ok().and_then(|mut found| found.next());
        found
            .map(Self)
            .with_context(|| format!("{text:?} is not an address such as {DEFAULT_ADDRESS}"))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct HttpAddress(pub Option<SocketAddr>);

impl FromStr for HttpAddress {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        Ok(Self(if text == "off" { None } else { Some(text.parse::<Address>()?.0) }))
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KindName(pub String);

impl FromStr for KindName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        ensure!(Kind::from(text).is_valid(), "no kind can be named {text:?}");
        Ok(Self(text.into()))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct MemorySize(pub u64);

impl FromStr for MemorySize {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let size = text.parse().ok().filter(|size: &ByteSize| *size >= LEAST_MEMORY);
        size.map(|size| Self(size.0))
            .with_context(|| format!("must be a size such as 4GiB, at least {LEAST_MEMORY}"))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Count<const MOST: u32>(pub NonZeroU32);

impl<const MOST: u32> FromStr for Count<MOST> {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let count = text.parse().ok().filter(|count: &NonZeroU32| count.get() <= MOST);
        count.map(Self).with_context(|| format!("must be a whole number from 1 to {MOST}"))
    }
}

/// A node's number and the address at which the others reach it.
#[derive(Clone, Debug)]
pub struct PeerAddress {
    pub number: u8,
    pub address: String,
}

impl FromStr for PeerAddress {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        // The host is not looked up, since it may not exist yet.
        let read = || {
            let (number, address) = text.trim().split_once('=')?;
            address
                .rsplit_once(':')
                .filter(|(host, _)| !host.is_empty())?
                .1
                .parse::<NonZeroU16>()
                .ok()?;
            Some(Self { number: number.parse::<NonZeroU8>().ok()?.get(), address: address.into() })
        };
        read().with_context(|| {
            format!("{text:?} is not a node such as 1=10.0.0.1:7420, with a number up to 255")
        })
    }
}

/// Checks a value in the file as its flag would be, so that an error has the value's line.
macro_rules! deserialize_as_flag {
    ($($type:ty),+) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let value = toml::Value::deserialize(deserializer)?;
                value.as_str().map_or_else(|| value.to_string(), String::from).parse().map_err(de::Error::custom)
            }
        }
    )+};
}

deserialize_as_flag!(
    KindName,
    PeerAddress,
    Address,
    HttpAddress,
    MemorySize,
    Count<MAX_SHARDS>,
    Count<MAX_TOKENS>
);
