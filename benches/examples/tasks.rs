//! Likes a second from 1,000 tasks that share one connection: `tasks plaudit|sets ADDRESS LIKES`.
//! Plaudit gets the bundled client; Redis or Valkey gets redis-rs's multiplexed connection.

use std::error::Error;
use std::time::Instant;

use plaudit_benches::{target, user};
use plaudit_client::Client;
use tokio::task::JoinSet;

const TASKS: u64 = 1_000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, layout, address, likes] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: tasks plaudit|sets ADDRESS LIKES".into());
    };
    let (each, mut tasks) = (likes.parse::<u64>()? / TASKS, JoinSet::new());
    let randoms = (0..TASKS).map(fastrand::Rng::with_seed);
    if layout == "plaudit" {
        let client = Client::connect(address).await?;
        for (mut random, client) in randoms.zip(std::iter::repeat(client)) {
            tasks.spawn(async move {
                for _ in 0..each {
                    client.like("bench", target(&mut random), user(&mut random)).await.unwrap();
                }
            });
        }
    } else {
        let connection = redis::Client::open(format!("redis://{address}"))?
            .get_multiplexed_async_connection()
            .await?;
        for (mut random, mut connection) in randoms.zip(std::iter::repeat(connection)) {
            tasks.spawn(async move {
                let mut like = redis::pipe();
                for _ in 0..each {
                    let (key, user) = (target(&mut random), user(&mut random));
                    like.clear();
                    like.sadd(key, user)
                        .scard(key)
                        .query_async::<(u8, u64)>(&mut connection)
                        .await
                        .unwrap();
                }
            });
        }
    }
    let started = Instant::now();
    tasks.join_all().await;
    println!("{}", (each * TASKS) as f64 / started.elapsed().as_secs_f64());
    Ok(())
}
