use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::sync::oneshot;

use crate::reply::{FromReply, read};
use crate::{Cause, Error, Result};

/// The reply to a request that is already on its way. Dropping it does not cancel the request.
#[derive(Debug)]
#[must_use = "the request is sent either way, but only the reply tells whether it succeeded"]
pub struct Call<T> {
    pub(crate) reply: oneshot::Receiver<Result<Bytes>>,
    pub(crate) shape: PhantomData<fn() -> T>,
}

impl<T: FromReply> Future for Call<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.reply).poll(context).map(|body| {
            read(
                &body.map_err(|_| {
                    Error::Unanswered(Cause::new("the client's runtime has stopped"))
                })??,
            )
        })
    }
}
