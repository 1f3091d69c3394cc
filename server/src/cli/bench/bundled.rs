//! Load through the bundled client's typed calls.

use std::time::{Duration, Instant};

use plaudit_client::{Call, Client, FeedItem, Page, PageOptions, Views, Vote, VoteOptions};

use super::workload::{Action, Workload};
use super::{Arguments, Driver};

pub struct Connection {
    client: Client,
    kind: String,
    calls: Vec<Pending>,
}

enum Pending {
    Vote(Call<Vote>),
    Feed(Call<Vec<FeedItem>>),
    Page(Call<Page>),
    Bump(Call<i64>),
    View(Call<Views>),
}

impl Driver for Connection {
    async fn connect(arguments: &Arguments) -> anyhow::Result<Self> {
        let client = arguments.remote.connect_with(arguments.remote.options()?).await?;
        Ok(Self { client, kind: arguments.shape.kind.clone(), calls: Vec::new() })
    }

    async fn round(
        &mut self,
        workload: &mut Workload,
        requests: usize,
    ) -> anyhow::Result<Duration> {
        let Self { client, kind, calls } = self;
        calls.extend((0..requests).map(|_| match workload.next() {
            Action::Vote { target, user, liked, at, source } => {
                let (device, ip) = source.map(|(device, ip)| (device, ip.into())).unzip();
                let options = VoteOptions { at, device, ip, ..VoteOptions::default() };
                Pending::Vote(client.vote(kind, target, user, liked, options))
            }
            Action::Bump(target) => Pending::Bump(client.bump(kind, target, 1)),
            Action::View { target, user } => Pending::View(client.view(kind, target, user)),
            Action::Feed { user, targets } => Pending::Feed(client.feed(kind, user, targets)),
            Action::UserLikes(user) => {
                Pending::Page(client.user_likes(kind, user, PageOptions::default()))
            }
            Action::Likers(target) => {
                Pending::Page(client.likers(kind, target, PageOptions::default()))
            }
        }));
        let started = Instant::now();
        for call in calls.drain(..) {
            match call {
                Pending::Vote(call) => _ = call.await?,
                Pending::Feed(call) => _ = call.await?,
                Pending::Page(call) => _ = call.await?,
                Pending::Bump(call) => _ = call.await?,
                Pending::View(call) => _ = call.await?,
            }
        }
        Ok(started.elapsed())
    }
}
