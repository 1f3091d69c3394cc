//! `MULTI`, `EXEC` and `DISCARD`. A transaction is a batch within its connection's batch, and so
//! within one log entry: that is all its isolation and atomicity.

use plaudit_protocol::limits::TRANSACTION_COMMANDS;
use plaudit_protocol::{Code, Refusal};

use super::session::Session;
use crate::engine::Batch;

/// Room for the most commands with the longest ids.
const MAX_BYTES: usize = 96 << 20;

/// Room for the most commands to each read a page of 20, twice over. Everyone waits meanwhile.
const MAX_WEIGHT: usize = 4_200_000;

#[derive(Debug, Default)]
pub struct Transaction {
    queued: Batch,
    commands: usize,
    spoiled: bool,
}

impl Transaction {
    /// Marks the transaction as one that `EXEC` will drop.
    pub fn spoil(&mut self) {
        *self = Self { spoiled: true, ..Self::default() };
    }

    /// Queues one command by `push`, and acknowledges it in `outer`.
    pub fn queue(
        &mut self,
        outer: &mut Batch,
        push: impl FnOnce(&mut Batch),
    ) -> Result<(), Refusal> {
        if !self.spoiled {
            push(&mut self.queued);
            self.commands += 1;
        }
        if self.commands > TRANSACTION_COMMANDS
            || self.queued.queued_bytes() > MAX_BYTES
            || self.queued.weight() > MAX_WEIGHT
        {
            return Err(Refusal::err(format_args!(
                "a transaction holds at most {TRANSACTION_COMMANDS} commands, {MAX_BYTES} bytes \
                 and {MAX_WEIGHT} items to read"
            )));
        }
        outer.direct().status("QUEUED");
        Ok(())
    }
}

impl Session<'_> {
    pub(super) fn begin_transaction(&mut self) {
        // As in Redis, a nested MULTI is an error that leaves the open transaction as it is.
        if self.transaction.is_some() {
            return self.batch.direct().refuse(&Refusal::err("MULTI calls can not be nested"));
        }
        self.transaction = Some(Transaction::default());
        self.batch.direct().status("OK");
    }

    pub(super) fn end_transaction(&mut self, execute: bool) -> Result<(), Refusal> {
        match (self.transaction.take(), execute) {
            (None, true) => return Err(Refusal::err("EXEC without MULTI")),
            (None, false) => return Err(Refusal::err("DISCARD without MULTI")),
            (Some(Transaction { spoiled: true, .. }), true) => {
                let message = "Transaction discarded because of previous errors.";
                return Err(Refusal::new(Code::ExecAbort, message));
            }
            (Some(open), true) => self.batch.push_transaction(&open.queued, open.commands),
            (Some(_), false) => self.batch.direct().status("OK"),
        }
        Ok(())
    }
}
