//! Likes, lists, counters and views: `cargo run -p plaudit-client --example tour [ADDRESS]`.

use std::time::Duration;

use futures_util::TryStreamExt;
use plaudit_client::{BumpBuffer, BumpOptions, Client};

#[tokio::main(flavor = "current_thread")]
async fn main() -> plaudit_client::Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7420".into());
    let client = Client::connect(&address).await?;

    // Both are on their way before either is awaited.
    let (first, second) = (client.like("tour:post", 42, "ann"), client.like("tour:post", 42, "bo"));
    println!("{:?}, then {:?}", first.await?, second.await?);
    println!("ann sees {:?}", client.feed("tour:post", "ann", [42, 43]).await?);
    let mut likers = client.all_likers("tour:post", 42);
    while let Some(liker) = likers.try_next().await? {
        println!("{} liked it at {}", liker.id, liker.updated);
    }

    client.set_count("tour:stock", "hat", 1).await?;
    for _ in 0..2 {
        match client
            .bump_with("tour:stock", "hat", -1, BumpOptions { floor: Some(0), token: None })
            .await
        {
            Ok(left) => println!("sold a hat; {left} left"),
            Err(error) if error.may_have_happened() => println!("check the stock: {error}"),
            Err(error) => println!("no sale: {error}"),
        }
    }

    let plays = BumpBuffer::new(&client, Duration::from_millis(100));
    (0..1000).for_each(|_| plays.bump("tour:plays", 7, 1));
    plays.close().await?;
    println!(
        "{:?} plays, {:?}",
        client.counts("tour:plays", [7]).await?,
        client.view("tour:video", 7, "ann").await?
    );
    Ok(())
}
