//! One connection's reading and writing.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use plaudit_protocol::{Code, Refusal};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::session::{Pause, Session};
use super::{Seat, Service, too_many_clients};
use crate::engine::MAX_REPLY_BYTES;
use crate::quota::Claim;

/// The input buffer starts at the least and doubles, up to the most, while reads fill it.
const LEAST_READ: usize = 1 << 10;
const MOST_READ: usize = 256 << 10;

/// An unfinished request up to this size is always waited for, also before signing in.
const SMALL_REQUEST: usize = 4 << 10;

/// With this much unsent, no more requests are read. Some clients write a whole pipeline before
/// they read, and would deadlock on a small bound.
const UNSENT_BYTES: usize = 64 << 20;

/// A connection that does nothing for this long gives back its buffers.
const IDLE: Duration = Duration::from_secs(5);

/// After this many of those, one that has not signed in is closed, and so is one that has stalled
/// in the middle of its replies or of a large request.
const STALLED_TICKS: u8 = 3;

/// Closing a socket with unread input discards unsent replies, so input is drained for this long.
const LINGER: Duration = Duration::from_millis(500);

struct Connection<'a, S> {
    stream: S,
    session: Session<'a>,
    input: Vec<u8>,
    /// Bytes at the start of `input` that are dealt with, and of the replies that are sent.
    consumed: usize,
    sent: usize,
    unsent_claim: Claim<'a>,
    unfinished_claim: Claim<'a>,
    /// Times that the idle timer has fired before the client signed in.
    anonymous_ticks: u8,
    /// Times that the idle timer has fired since a byte moved.
    idle_ticks: u8,
}

/// What the connection waits for besides sending.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    Input,
    /// There are requests to go on with, once there is room for their replies.
    Room,
    AllSent,
}

/// Gives the stream back if it turns out to be another node's.
pub(super) async fn serve<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    service: &Service,
    Seat { id, is_surplus }: Seat,
    stop: CancellationToken,
) -> io::Result<Option<S>> {
    let session = Session::new(service, id);
    let mut this = Connection {
        stream,
        session,
        input: Vec::new(),
        consumed: 0,
        sent: 0,
        unsent_claim: service.quota.unsent_replies.claim(),
        idle_ticks: 0,
        anonymous_ticks: 0,
        unfinished_claim: service.quota.unfinished_requests.claim(),
    };
    let (mut stopped, mut idle) = (pin!(stop.cancelled()), pin!(sleep(IDLE)));
    let mut goal = Goal::Input;
    loop {
        let reached = poll_fn(|context| {
            if goal != Goal::AllSent && stopped.as_mut().poll(context).is_ready() {
                goal = Goal::AllSent;
            }
            let reached = this.poll_towards(&mut goal, context);
            while reached.is_pending() && idle.as_mut().poll(context).is_ready() {
                idle.as_mut().reset(Instant::now() + IDLE);
                this.rest(goal)?;
            }
            reached
        });
        reached.await?;
        if goal == Goal::AllSent {
            return this.close().await.map(|()| None);
        }
        if is_surplus && !this.input.starts_with(b"PEER ") {
            service.traffic.connections_refused.add(1);
            this.session.batch.direct().refuse(&too_many_clients());
            goal = Goal::AllSent;
            continue;
        }
        let started = std::time::Instant::now();
        let (length, mut pause) = this.session.consume(&this.input[this.consumed..]);
        this.consumed += length;
        if pause == Pause::Starved && !this.may_keep_unfinished() {
            let refusal =
                Refusal::new(Code::OutOfMemory, "there is no room for a request this large");
            this.session.batch.direct().refuse(&refusal);
            pause = Pause::Close;
        }
        this.session
            .settle(pause, (length > 0).then_some(started))
            .await
            .map_err(io::Error::other)?;
        if pause == Pause::Errand {
            Box::pin(this.run_errand(&stop)).await?;
        }
        if this.session.batch.replies.bytes.len() > MAX_REPLY_BYTES {
            return Err(io::Error::other("a transaction's replies are too large"));
        }
        goal = match pause {
            Pause::Starved => Goal::Input,
            Pause::Close => Goal::AllSent,
            Pause::Peer => {
                return poll_fn(|context| this.poll_send(context))
                    .await
                    .map(|()| Some(this.stream));
            }
            Pause::Full | Pause::Errand | Pause::Undecided => {
                tokio::task::yield_now().await;
                Goal::Room
            }
        };
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<'_, S> {
    fn unsent(&self) -> usize {
        self.session.batch.replies.bytes.len() - self.sent
    }

    /// Earlier replies leave meanwhile, and a client that hangs up ends a wait for events.
    async fn run_errand(&mut self, stop: &CancellationToken) -> io::Result<()> {
        let (mut errands, hurry) = (std::mem::take(&mut self.session.errands), stop.child_token());
        let reply = {
            let mut errand =
                pin!(errands.run(self.session.service, self.session.batch.replies.dialect, &hurry));
            let reply = poll_fn(|context| {
                if let Poll::Ready(reply) = errand.as_mut().poll(context) {
                    return Poll::Ready(reply.map_err(io::Error::other));
                }
                _ = self.poll_send(context)?;
                while !hurry.is_cancelled() {
                    // Behind more input than is read ahead, a hang-up would go unseen.
                    let is_full = self.input.len() - self.consumed >= MOST_READ;
                    if is_full || std::task::ready!(self.poll_receive(context))? == 0 {
                        hurry.cancel();
                    }
                }
                Poll::Pending
            });
            reply.await?
        };
        self.session.errands = errands;
        self.session.deliver(reply);
        Ok(())
    }

    fn may_keep_unfinished(&mut self) -> bool {
        let excess = (self.input.len() - self.consumed).saturating_sub(SMALL_REQUEST);
        self.unfinished_claim.set(excess);
        excess == 0 || (self.session.role.is_some() && !self.unfinished_claim.is_excessive())
    }

    fn is_backed_up(&self) -> bool {
        let allowed = if self.session.role.is_some() { UNSENT_BYTES } else { 1 };
        self.unsent() >= allowed || self.unsent_claim.is_excessive()
    }

    fn poll_towards(&mut self, goal: &mut Goal, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let all_sent = self.poll_send(context)?.is_ready();
        self.unsent_claim.set(self.session.batch.replies.bytes.len());
        if *goal == Goal::Input && !self.is_backed_up() {
            match std::task::ready!(self.poll_receive(context))? {
                // The client has closed its side, but may still be reading.
                0 => *goal = Goal::AllSent,
                _ => return Poll::Ready(Ok(())),
            }
        }
        let has_room = *goal == Goal::Room && !self.is_backed_up();
        if all_sent || has_room { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let replies = &mut self.session.batch.replies.bytes;
        while self.sent < replies.len() {
            match Pin::new(&mut self.stream).poll_write(context, &replies[self.sent..])? {
                Poll::Ready(0) => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                Poll::Ready(length) => (self.sent, self.idle_ticks) = (self.sent + length, 0),
                Poll::Pending => {
                    // Moving no more than was sent keeps the copying linear.
                    if self.sent > replies.len() / 2 {
                        replies.drain(..std::mem::take(&mut self.sent));
                    }
                    return Poll::Pending;
                }
            }
        }
        replies.clear();
        replies.shrink_to(2 * MOST_READ);
        self.sent = 0;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let was_full = self.input.len() == self.input.capacity();
        self.input.drain(..std::mem::take(&mut self.consumed));
        if was_full {
            let room = (2 * self.input.capacity()).clamp(LEAST_READ, MOST_READ);
            self.input.reserve_exact(room.max(self.input.len()));
        }
        let length = std::task::ready!(pin!(self.stream.read_buf(&mut self.input)).poll(context));
        self.idle_ticks = 0;
        Poll::Ready(length)
    }

    fn rest(&mut self, goal: Goal) -> io::Result<()> {
        self.idle_ticks = self.idle_ticks.saturating_add(1);
        let is_waiting_for_client = goal != Goal::Input || self.unsent() > 0;
        self.anonymous_ticks += u8::from(self.session.role.is_none());
        if self.anonymous_ticks > STALLED_TICKS {
            return Err(io::Error::new(ErrorKind::TimedOut, "the client does not sign in"));
        }
        let holds_memory = is_waiting_for_client || self.input.len() > SMALL_REQUEST;
        if holds_memory && self.idle_ticks > STALLED_TICKS {
            return Err(io::Error::new(ErrorKind::TimedOut, "the client has stalled"));
        }
        if !is_waiting_for_client && self.idle_ticks > 1 {
            self.session.release();
            self.input.shrink_to(LEAST_READ);
        }
        Ok(())
    }

    async fn close(mut self) -> io::Result<()> {
        self.stream.shutdown().await?;
        let _ = timeout(LINGER, tokio::io::copy(&mut self.stream, &mut tokio::io::sink())).await;
        Ok(())
    }
}
