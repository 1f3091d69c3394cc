//! The bundled client.

use plaudit_client::{Client, Code, Error, OwnedId, PageOptions, VoteOptions};

use crate::harness::Server;

#[tokio::test]
async fn typed_calls() {
    let server = Server::start("");
    let client = Client::connect(&server.address).await.unwrap();
    let at = |at| VoteOptions { at: Some(at), ..VoteOptions::default() };
    client.vote("post", 42, "ann", true, at(5)).await.unwrap();
    client.vote("post", "007", "ann", true, at(6)).await.unwrap();
    let vote = client.like("post", "42", 9).await.unwrap();
    assert_eq!((vote.count, vote.liked, vote.changed), (2, true, true));
    assert_eq!(client.unlike("post", 42, 9).await.unwrap().count, 1);

    let feed = client.feed("post", "ann", [42, 7]).await.unwrap();
    assert!(feed.iter().map(|item| (item.count, item.liked)).eq([(1, true), (0, false)]));
    assert_eq!(client.counts("post", ["007", "7"]).await.unwrap(), [1, 0]);
    assert_eq!(client.is_liker("post", 42, ["ann", "9"]).await.unwrap(), [true, false]);
    assert_eq!(client.record("post", 42, "ann").await.unwrap().unwrap().created, 5);
    assert_eq!(client.record("post", 42, "bo").await.unwrap(), None);

    let mut page = PageOptions { limit: Some(1), cursor: None };
    let first = client.user_likes("post", "ann", page).await.unwrap();
    assert_eq!((first.total, &first.items[0].id), (2, &OwnedId::Text("007".into())));
    page.cursor = first.next;
    let second = client.user_likes("post", "ann", page).await.unwrap();
    assert_eq!((second.next, &second.items[0].id), (None, &OwnedId::Number(42)));
    let likers = client.likers("post", &second.items[0].id, PageOptions::default()).await.unwrap();
    assert_eq!(likers.items[0].id.to_string(), "ann");

    assert_eq!(client.kinds().await.unwrap()[0].total, 2);
    assert_eq!(client.digest().await.unwrap().len(), 32);
    client.snapshot().await.unwrap();
    let refused = client.like("post", "", "ann").await;
    assert!(matches!(refused, Err(Error::Refused(refusal)) if refusal.code == Code::Err));
    client.ping().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_callers_share_syncs_and_each_get_their_own_reply() {
    let server = Server::start("");
    let client = Client::connect(&server.address).await.unwrap();
    let mut tasks = tokio::task::JoinSet::new();
    for target in 0..200 {
        let client = client.clone();
        tasks.spawn(async move {
            for user in 1..=target % 50 {
                // A dropped call must not shift the replies of later ones.
                drop(client.ping());
                assert_eq!(client.like("post", target, user).await.unwrap().count, user);
            }
        });
    }
    tasks.join_all().await;
    assert!(server.info("log_index") < server.info("events_total") / 4);
}
