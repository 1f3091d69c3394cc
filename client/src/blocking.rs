//! For programs without an async runtime.
//!
//! ```no_run
//! # fn example() -> plaudit_client::Result<()> {
//! let client = plaudit_client::blocking::Client::connect("127.0.0.1:7420")?;
//! let vote = client.wait(client.like("post", 42, "ann"))?;
//! # Ok(())
//! # }
//! ```

use std::ops::Deref;
use std::sync::Arc;

use futures_util::StreamExt;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::{Cause, Error, Items, ListItem, Options, Result};

/// Has every method of [`crate::Client`], and [`wait`](Self::wait) to get their results. Its
/// clones share one connection, which a thread of its own drives.
#[derive(Clone, Debug)]
pub struct Client {
    client: crate::Client,
    runtime: Handle,
    /// Dropping this lets the thread end.
    _running: Arc<oneshot::Sender<()>>,
}

impl Client {
    pub fn connect(address: &str) -> Result<Self> {
        Self::connect_with(address, Options::default())
    }

    pub fn connect_with(address: &str, options: Options) -> Result<Self> {
        let failed = |error| Error::NotSent(Cause::new(error));
        let runtime = Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let client = runtime.block_on(crate::Client::connect_with(address, options))?;
        let (handle, (running, dropped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = std::thread::Builder::new().name("plaudit-client".into());
        let work = move || {
            runtime.block_on(async {
                _ = dropped.await;
                // The connection's task ends once its calls are answered and no handle is left.
                while Handle::current().metrics().num_alive_tasks() > 0 {
                    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                }
            })
        };
        thread.spawn(work).map_err(failed)?;
        Ok(Self { client, runtime: handle, _running: running.into() })
    }

    /// Blocks until a call, or any other future, is done. It panics within an async runtime.
    pub fn wait<T>(&self, call: impl Future<Output = T>) -> T {
        self.runtime.block_on(call)
    }

    /// A list's items as an iterator.
    pub fn each(&self, mut items: Items) -> impl Iterator<Item = Result<ListItem>> {
        std::iter::from_fn(move || self.wait(items.next()))
    }
}

impl Deref for Client {
    type Target = crate::Client;

    fn deref(&self) -> &crate::Client {
        &self.client
    }
}
