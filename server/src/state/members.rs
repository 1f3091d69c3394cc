//! Who is in the group, as far as the log is applied. Only consensus looks inside.

use plaudit_wal::{Entry, EntryType, Identity, LogId};

use crate::stored::{Fields, Malformed, Put};

#[derive(Clone, Debug, Default)]
pub struct Members {
    /// A restored snapshot belongs to another, and then none of this holds.
    pub cluster: u128,
    /// The latest membership entry, or the default if there is none.
    pub since: LogId,
    pub payload: Vec<u8>,
}

impl Members {
    pub fn follow(&mut self, entry: Entry<'_>, identity: Identity) {
        if entry.entry_type == EntryType::Membership {
            *self =
                Self { cluster: identity.cluster, since: entry.id, payload: entry.payload.into() };
        }
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.cluster.to_le_bytes());
        [self.since.term, self.since.node.into(), self.since.index]
            .into_iter()
            .for_each(|field| out.put_uint(field, 8));
        out.put_blob(&self.payload);
    }

    pub(super) fn read(fields: &mut Fields<'_>) -> Result<Self, Malformed> {
        let (cluster, [term, node, index]) = (fields.u128()?, fields.words()?);
        Ok(Self {
            cluster,
            since: LogId { term, node: node as u32, index },
            payload: fields.blob()?.into(),
        })
    }
}
