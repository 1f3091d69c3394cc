//! Standings, purges and flags.

use std::time::Duration;

use plaudit_protocol::binary::Atoms;
use plaudit_protocol::{Atom, Cursor, Id, Limit, Request, Scope, Standing, Switch};

use crate::reply::{FromReply, Items, records};
use crate::{Call, Client, OwnedId, PageOptions};

/// A page of standings or flags.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listing<T> {
    pub total: u64,
    /// Where the following page starts, if there is one.
    pub next: Option<Cursor>,
    pub items: Vec<T>,
}

impl<T: FromReply> FromReply for Listing<T> {
    fn from_reply<'a>(head: Atom<'a>, rest: &mut Atoms<'a>) -> Option<Self> {
        let mut items = Items::of(head, rest)?;
        let listing = Self { total: items.take()?, next: items.take()?, items: items.take()? };
        items.finish(listing)
    }
}

records! {
    /// A user who is held or banned.
    #[derive(Clone, Debug, PartialEq, Eq)]
    UserStanding {
        user: OwnedId,
        standing: Standing,
        /// When the user is normal again, in Unix milliseconds.
        until: Option<u64>,
    }

    /// Something that a rule found, for a person to review.
    #[derive(Clone, Debug, PartialEq, Eq)]
    Flag {
        id: OwnedId,
        time: u64,
        /// The rule's name in the config file.
        rule: String,
        kind: String,
        target: OwnedId,
        /// The device or the IP address.
        source: Option<OwnedId>,
        /// Up to 100, those who are still normal first.
        users: Vec<OwnedId>,
    }

    /// A target, and about how much it gained in the last minute.
    #[derive(Clone, Debug, PartialEq, Eq)]
    Hot {
        target: OwnedId,
        gain: i64,
    }
}

/// Changes of standing and purges have no timeout, hold up this connection's later calls until
/// their job is done, and are not resent.
impl Client {
    pub fn standing<'a>(&self, user: impl Into<Id<'a>>) -> Call<Standing> {
        self.call(&Request::Standing { user: user.into() })
    }

    /// After `period`, rounded up to seconds, the user is normal again.
    pub fn set_standing<'a>(
        &self,
        user: impl Into<Id<'a>>,
        standing: Standing,
        period: Option<Duration>,
    ) -> Call<bool> {
        self.change_standing(user.into(), standing, period, None)
    }

    /// Like [`set_standing`](Self::set_standing), but leaves a user who is held or banned as they
    /// are, and then gives false.
    pub fn set_standing_if_normal<'a>(
        &self,
        user: impl Into<Id<'a>>,
        standing: Standing,
        period: Option<Duration>,
    ) -> Call<bool> {
        self.change_standing(user.into(), standing, period, Some(Switch))
    }

    fn change_standing(
        &self,
        user: Id<'_>,
        standing: Standing,
        period: Option<Duration>,
        only_normal: Option<Switch>,
    ) -> Call<bool> {
        let seconds = period.map(|period| period.as_secs_f64().ceil() as u64);
        self.call(&Request::SetStanding { user, standing, seconds, only_normal })
    }

    pub fn standings(&self, page: PageOptions) -> Call<Listing<UserStanding>> {
        self.call(&Request::Standings { limit: page.limit.map(Limit), cursor: page.cursor })
    }

    /// Gives how many records or counters were removed.
    pub fn purge(&self, scope: Scope<'_>) -> Call<u64> {
        self.call(&Request::Purge { scope })
    }

    pub fn flags(&self, page: PageOptions) -> Call<Listing<Flag>> {
        self.call(&Request::Flags { limit: page.limit.map(Limit), cursor: page.cursor })
    }

    /// Gives whether the flag was open.
    pub fn dismiss<'a>(&self, flag: impl Into<Id<'a>>) -> Call<bool> {
        self.call(&Request::Dismiss { flag: flag.into() })
    }

    pub fn hottest(&self, kind: &str, limit: u32) -> Call<Vec<Hot>> {
        self.call(&Request::Hottest { kind: kind.into(), limit: Some(Limit(limit)) })
    }
}
