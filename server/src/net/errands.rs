//! Commands that take long. A connection's later requests wait for them; other connections do not.

use std::sync::Arc;

use plaudit_protocol::{Refusal, Request};

use super::session::Session;
use crate::engine::{Engine, Stopped};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errand {
    Digest,
    Snapshot,
    Backup,
    BackupRead { file: u64, offset: u64 },
}

impl Errand {
    pub fn of(request: &Request<'_>) -> Self {
        match *request {
            Request::Digest {} => Errand::Digest,
            Request::Snapshot {} => Errand::Snapshot,
            Request::Backup {} => Errand::Backup,
            Request::BackupRead { file, offset } => Errand::BackupRead { file, offset },
            _ => unreachable!("{:?} is not an errand", request.command()),
        }
    }
}

impl Session<'_> {
    pub(super) async fn run_errand(
        &mut self,
        engine: &Engine,
        errand: Errand,
    ) -> Result<(), Stopped> {
        let replies = &mut self.batch.replies;
        let outcome = match errand {
            Errand::Digest => return engine.digest().await.map(|digest| replies.text(digest)),
            Errand::Snapshot => engine.snapshot().await?.map(|()| replies.status("OK")),
            Errand::Backup => engine.backup().await?.map(|(digest, backup)| {
                replies.array(2);
                replies.text(digest);
                replies.array(backup.files.len());
                for (path, bytes) in &backup.files {
                    replies.array(2);
                    replies.text(path.as_os_str().as_encoded_bytes());
                    replies.unsigned(*bytes);
                }
                self.backup = Some(Arc::new(backup));
            }),
            Errand::BackupRead { file, offset } => match self.backup.clone() {
                None => {
                    Err(Refusal::err("BACKUPREAD needs a BACKUP first, on the same connection"))
                }
                Some(backup) => {
                    let piece = tokio::task::spawn_blocking(move || backup.read(file, offset));
                    let piece = piece.await.or(Err(Stopped))?.map(|piece| replies.text(piece));
                    piece.map_err(|error| {
                        Refusal::err(format_args!("cannot read file {file}: {error}"))
                    })
                }
            },
        };
        outcome.unwrap_or_else(|refusal| replies.refuse(&refusal));
        Ok(())
    }
}
