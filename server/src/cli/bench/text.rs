//! Load over RESP.

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use plaudit_client::Transport;
use plaudit_protocol::Atom;
use plaudit_protocol::resp::read_atom;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::layout::{Commands, Layout};
use super::workload::Workload;
use super::{Arguments, Driver};

pub struct Connection {
    stream: Box<dyn Transport>,
    layout: Layout,
    name: String,
    wait_aof: Option<u8>,
    commands: Commands,
    input: Vec<u8>,
}

impl Driver for Connection {
    async fn connect(arguments: &Arguments) -> anyhow::Result<Self> {
        let (address, options) = (&arguments.remote.addr, arguments.remote.options()?);
        let stream =
            options.dial(address).await.with_context(|| format!("cannot connect to {address}"))?;
        let (layout, mut name) = (arguments.layout, arguments.shape.kind.clone());
        let (commands, input) = (Commands::default(), Vec::with_capacity(64 << 10));
        let mut this = Self {
            stream,
            layout,
            name: String::new(),
            wait_aof: arguments.wait_aof,
            commands,
            input,
        };
        match &options.password {
            Some(password) => this
                .commands
                .start(&["AUTH", options.user.as_deref().unwrap_or("default"), password], 0),
            None => this.commands.start(&["PING"], 0),
        };
        this.exchange(|_| ()).await?;
        if let Some(script) = layout.script() {
            this.commands.start(&["SCRIPT", "LOAD", script], 0);
            this.exchange(|hash| name = String::from_utf8_lossy(hash).into()).await?;
        }
        Ok(Self { name, ..this })
    }

    async fn round(
        &mut self,
        workload: &mut Workload,
        requests: usize,
    ) -> anyhow::Result<Duration> {
        for _ in 0..requests {
            self.commands.push(self.layout, &self.name, &workload.next())?;
        }
        if let Some(replicas) = self.wait_aof {
            self.commands.start(&["WAITAOF", "1", &replicas.to_string(), "0"], 0);
        }
        let started = Instant::now();
        self.exchange(|_| ()).await?;
        Ok(started.elapsed())
    }
}

impl Connection {
    /// Sends the queued commands and reads their replies, showing `string` each string in them.
    async fn exchange(&mut self, mut string: impl FnMut(&[u8])) -> anyhow::Result<()> {
        self.stream.write_all(&self.commands.bytes).await?;
        self.stream.flush().await?;
        self.commands.bytes.clear();
        let mut owed = std::mem::take(&mut self.commands.count);
        while owed > 0 {
            ensure!(
                self.stream.read_buf(&mut self.input).await? > 0,
                "the server closed the connection"
            );
            let mut consumed = 0;
            while let Some((atom, length)) = read_atom(&self.input[consumed..])? {
                consumed += length;
                owed = owed.checked_sub(1).context("a reply that nothing asked for")?;
                match atom {
                    Atom::Array(items) => owed += u64::from(items),
                    Atom::Bytes(bytes) => string(bytes),
                    Atom::Error(text) => bail!("the server replied: {}", text.escape_ascii()),
                    _ => {}
                }
            }
            self.input.drain(..consumed);
        }
        Ok(())
    }
}
