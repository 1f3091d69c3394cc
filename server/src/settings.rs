//! The server's settings. A flag wins over its environment variable, and that over the file.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use serde::Deserialize;
use subtle::ConstantTimeEq;

use crate::engine::EngineOptions;
use crate::machine::cores;
use crate::state::MAX_TOKENS;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";
pub const DEFAULT_DIR: &str = "plaudit-data";
pub const PASSWORD_VARIABLE: &str = "PLAUDIT_PASSWORD";

/// Each shard costs a few megabytes, and a hot target's page is merged from all of them.
const MAX_SHARDS: u32 = 256;

/// Settings as given in one place. The file's keys are the flags' names with underscores.
#[derive(Debug, Default, clap::Args, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// Data directory [default: ./plaudit-data]
    #[arg(long, env = "PLAUDIT_DIR")]
    pub dir: Option<PathBuf>,
    /// Address for both protocols [default: 127.0.0.1:7420]
    #[arg(long, env = "PLAUDIT_LISTEN", value_name = "ADDR")]
    pub listen: Option<String>,
    /// Shards, from 1 to 256; free to change between starts [default: the cores, up to 16]
    #[arg(long, env = "PLAUDIT_SHARDS", value_name = "N")]
    pub shards: Option<NonZeroU32>,
    /// Take a snapshot this long after the last, if anything changed [default: 1h]
    #[arg(long, env = "PLAUDIT_SNAPSHOT_INTERVAL", value_name = "TIME", value_parser = humantime::parse_duration)]
    #[serde(default, with = "humantime_serde")]
    pub snapshot_interval: Option<Duration>,
    /// Take a snapshot after this much log, or the last snapshot's size if more [default: 256MiB]
    #[arg(long, env = "PLAUDIT_SNAPSHOT_LOG_SIZE", value_name = "SIZE")]
    pub snapshot_log_size: Option<ByteSize>,
    /// Most ID tokens to remember, at about 40 bytes each [default: 10000000]
    #[arg(long, env = "PLAUDIT_MAX_TOKENS", value_name = "N")]
    pub max_tokens: Option<u32>,
    /// Not a flag, which other users of the machine could read.
    #[arg(skip = std::env::var(PASSWORD_VARIABLE).ok().filter(|text| !text.is_empty()).map(Secret))]
    pub password: Option<Secret>,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub dir: PathBuf,
    pub listen: SocketAddr,
    pub shards: NonZeroU32,
    pub engine: EngineOptions,
    pub password: Option<Secret>,
}

impl Options {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let context = || format!("cannot use {}", path.display());
        toml::from_str(&std::fs::read_to_string(path).with_context(context)?).with_context(context)
    }

    /// Fills the gaps from `file`, then from the defaults.
    pub fn resolve(self, file: Options) -> anyhow::Result<Settings> {
        let default_shards = NonZeroU32::new(cores().min(16) as u32).unwrap_or(NonZeroU32::MIN);
        let settings = Settings {
            dir: self.dir.or(file.dir).unwrap_or(DEFAULT_DIR.into()),
            listen: address(self.listen.or(file.listen).as_deref().unwrap_or(DEFAULT_ADDRESS))?,
            shards: self.shards.or(file.shards).unwrap_or(default_shards),
            engine: EngineOptions {
                snapshot_interval: self
                    .snapshot_interval
                    .or(file.snapshot_interval)
                    .unwrap_or(Duration::from_secs(3600)),
                snapshot_log_bytes: self
                    .snapshot_log_size
                    .or(file.snapshot_log_size)
                    .unwrap_or(ByteSize::mib(256))
                    .0,
                max_tokens: self.max_tokens.or(file.max_tokens).unwrap_or(10_000_000),
            },
            password: self.password.or(file.password),
        };
        ensure!(settings.shards.get() <= MAX_SHARDS, "shards must be at most {MAX_SHARDS}");
        ensure!(
            settings.engine.max_tokens <= MAX_TOKENS,
            "max_tokens must be at most {MAX_TOKENS}"
        );
        Ok(settings)
    }
}

fn address(text: &str) -> anyhow::Result<SocketAddr> {
    let found = text.to_socket_addrs().ok().and_then(|mut found| found.next());
    found.with_context(|| format!("{text:?} is not an address such as {DEFAULT_ADDRESS}"))
}

/// A password, which is never shown.
#[derive(Clone, Deserialize)]
pub struct Secret(pub String);

impl Secret {
    pub fn matches(&self, attempt: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(attempt).into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}
