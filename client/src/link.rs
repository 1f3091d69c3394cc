//! One connection: a queue that callers add to, and the task that drives the socket.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use parking_lot::Mutex;
use plaudit_protocol::{Request, binary};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, oneshot};

use crate::{Result, Transport};

const READ_BYTES: usize = 64 << 10;

/// Dropping it closes the connection, once the calls already made are answered.
#[derive(Debug)]
pub(crate) struct Link(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    queue: Mutex<Queue>,
    wake_writer: Notify,
}

#[derive(Debug, Default)]
struct Queue {
    unsent: Vec<u8>,
    /// One for each request without a reply, in order.
    callers: VecDeque<oneshot::Sender<Result<Bytes>>>,
    closed: bool,
}

impl Link {
    pub async fn open(mut stream: Box<dyn Transport>) -> io::Result<Self> {
        stream.write_all(&binary::GREETING).await?;
        stream.flush().await?;
        let mut greeting = [0; binary::GREETING.len()];
        stream.read_exact(&mut greeting).await?;
        binary::read_greeting(&greeting).map_err(|_| io::Error::other("not a Plaudit server"))?;
        let shared = Arc::<Shared>::default();
        let link = Self(shared.clone());
        tokio::spawn(async move {
            let (reader, writer) = tokio::io::split(stream);
            // However it ends, the callers left waiting learn that the connection is gone.
            let _ = tokio::try_join!(shared.receive(reader), shared.send(writer));
            *shared.queue.lock() = Queue { closed: true, ..Queue::default() };
        });
        Ok(link)
    }

    #[inline]
    pub fn submit(&self, request: &Request<'_>) -> oneshot::Receiver<Result<Bytes>> {
        let (caller, reply) = oneshot::channel();
        let mut queue = self.0.queue.lock();
        if !queue.closed {
            if queue.unsent.is_empty() {
                self.0.wake_writer.notify_one();
            }
            binary::put_request(&mut queue.unsent, request);
            queue.callers.push_back(caller);
        }
        reply
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.0.queue.lock().closed = true;
        self.0.wake_writer.notify_one();
    }
}

impl Shared {
    async fn send(&self, mut writer: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut bytes = Vec::new();
        loop {
            self.wake_writer.notified().await;
            let closed = {
                let mut queue = self.queue.lock();
                std::mem::swap(&mut bytes, &mut queue.unsent);
                queue.closed
            };
            writer.write_all(&bytes).await?;
            writer.flush().await?;
            bytes.clear();
            if closed {
                return writer.shutdown().await;
            }
        }
    }

    async fn receive(&self, mut reader: impl AsyncRead + Unpin) -> io::Result<()> {
        let mut input = BytesMut::new();
        loop {
            if input.capacity() - input.len() < READ_BYTES / 4 {
                input.reserve(READ_BYTES);
            }
            if reader.read_buf(&mut input).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let mut queue = self.queue.lock();
            while let Some(length) = binary::body(&input).map(<[u8]>::len) {
                input.advance(binary::PREFIX_BYTES);
                let caller = queue.callers.pop_front().ok_or(io::ErrorKind::InvalidData)?;
                // The caller may have dropped its call.
                let _ = caller.send(Ok(input.split_to(length).freeze()));
            }
        }
    }
}
