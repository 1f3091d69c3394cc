use std::marker::PhantomData;
use std::net::IpAddr;
use std::sync::Arc;

use plaudit_protocol::{Cursor, Id, Limit, Request, Time, Value};

use crate::link::Link;
use crate::{
    Backup, Blob, Call, Error, FeedItem, KindSummary, Options, Page, Record, Result, Vote,
};

/// The optional arguments of a like or an unlike.
#[derive(Clone, Copy, Debug, Default)]
pub struct VoteOptions<'a> {
    /// When the user acted, in Unix milliseconds. The latest time wins, in any order of arrival.
    pub at: Option<u64>,
    pub device: Option<Id<'a>>,
    pub ip: Option<IpAddr>,
    /// For ten minutes, the same write with the same token only gets its first reply again.
    pub token: Option<Id<'a>>,
}

/// Which page of a list to read. The default is the newest 20 items.
#[derive(Clone, Copy, Debug, Default)]
pub struct PageOptions {
    pub limit: Option<u32>,
    pub cursor: Option<Cursor>,
}

/// A handle on one connection. Each call is queued when it is made, not when it is awaited.
#[derive(Clone, Debug)]
pub struct Client {
    link: Arc<Link>,
}

fn ids<'a>(ids: impl IntoIterator<Item: Into<Id<'a>>>) -> Vec<Id<'a>> {
    ids.into_iter().map(Into::into).collect()
}

impl Client {
    /// Connects to `host:port` without a password or TLS.
    pub async fn connect(address: &str) -> Result<Self> {
        Self::connect_with(address, Options::default()).await
    }

    pub async fn connect_with(address: &str, options: Options) -> Result<Self> {
        let link = async { Link::open(options.dial(address).await?).await };
        let client = Self { link: Arc::new(link.await.map_err(Error::Connect)?) };
        if let Some(password) = options.password.as_deref().map(str::as_bytes) {
            let user = options.user.as_deref().unwrap_or("default");
            client
                .call::<()>(&Request::Auth { first: user.as_bytes(), second: Some(password) })
                .await?;
        }
        Ok(client)
    }

    #[inline]
    fn call<T>(&self, request: &Request<'_>) -> Call<T> {
        Call { reply: self.link.submit(request), shape: PhantomData }
    }

    /// Sends any request and gives its reply untyped.
    pub fn request(&self, request: &Request<'_>) -> Call<Value> {
        self.call(request)
    }

    pub fn like<'a>(
        &self,
        kind: &str,
        target: impl Into<Id<'a>>,
        user: impl Into<Id<'a>>,
    ) -> Call<Vote> {
        self.vote(kind, target, user, true, VoteOptions::default())
    }

    pub fn unlike<'a>(
        &self,
        kind: &str,
        target: impl Into<Id<'a>>,
        user: impl Into<Id<'a>>,
    ) -> Call<Vote> {
        self.vote(kind, target, user, false, VoteOptions::default())
    }

    /// A like, or with `liked` false an unlike, with options.
    pub fn vote<'a>(
        &self,
        kind: &str,
        target: impl Into<Id<'a>>,
        user: impl Into<Id<'a>>,
        liked: bool,
        options: VoteOptions<'_>,
    ) -> Call<Vote> {
        let (kind, target, user) = (kind.into(), target.into(), user.into());
        let (VoteOptions { device, ip, token, .. }, at) = (options, options.at.map(Time));
        self.call(&match liked {
            true => Request::Like { kind, target, user, at, device, ip, token },
            false => Request::Unlike { kind, target, user, at, device, ip, token },
        })
    }

    /// Each target's count and whether the user likes it, all from one instant.
    pub fn feed<'a>(
        &self,
        kind: &str,
        user: impl Into<Id<'a>>,
        targets: impl IntoIterator<Item: Into<Id<'a>>>,
    ) -> Call<Vec<FeedItem>> {
        self.call(&Request::Feed { kind: kind.into(), user: user.into(), targets: ids(targets) })
    }

    pub fn counts<'a>(
        &self,
        kind: &str,
        targets: impl IntoIterator<Item: Into<Id<'a>>>,
    ) -> Call<Vec<i64>> {
        self.call(&Request::Counts { kind: kind.into(), targets: ids(targets) })
    }

    /// Which of these users like the target.
    pub fn is_liker<'a>(
        &self,
        kind: &str,
        target: impl Into<Id<'a>>,
        users: impl IntoIterator<Item: Into<Id<'a>>>,
    ) -> Call<Vec<bool>> {
        self.call(&Request::IsLiker { kind: kind.into(), target: target.into(), users: ids(users) })
    }

    pub fn record<'a>(
        &self,
        kind: &str,
        target: impl Into<Id<'a>>,
        user: impl Into<Id<'a>>,
    ) -> Call<Option<Record>> {
        self.call(&Request::Record { kind: kind.into(), target: target.into(), user: user.into() })
    }

    /// A page of the targets that a user likes.
    pub fn user_likes<'a>(
        &self,
        kind: &str,
        user: impl Into<Id<'a>>,
        page: PageOptions,
    ) -> Call<Page> {
        let (limit, cursor) = (page.limit.map(Limit), page.cursor);
        self.call(&Request::UserLikes { kind: kind.into(), user: user.into(), limit, cursor })
    }

    /// A page of the users who like a target.
    pub fn likers<'a>(
        &self,
        kind: &str,
        target: impl Into<Id<'a>>,
        page: PageOptions,
    ) -> Call<Page> {
        let (limit, cursor) = (page.limit.map(Limit), page.cursor);
        self.call(&Request::Likers { kind: kind.into(), target: target.into(), limit, cursor })
    }

    pub fn kinds(&self) -> Call<Vec<KindSummary>> {
        self.call(&Request::Kinds {})
    }

    /// A fingerprint of all records.
    pub fn digest(&self) -> Call<String> {
        self.call(&Request::Digest {})
    }

    /// Completes when a snapshot with every earlier write is on disk.
    pub fn snapshot(&self) -> Call<()> {
        self.call(&Request::Snapshot {})
    }

    /// Takes a snapshot and lists the files of a backup, for [`backup_read`](Self::backup_read).
    pub fn backup(&self) -> Call<Backup> {
        self.call(&Request::Backup {})
    }

    pub fn backup_read(&self, file: u64, offset: u64) -> Call<Blob> {
        self.call(&Request::BackupRead { file, offset })
    }

    pub fn ping(&self) -> Call<()> {
        self.call(&Request::Ping { message: None })
    }
}
