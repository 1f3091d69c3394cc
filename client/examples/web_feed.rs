//! A feed with like buttons: `cargo run -p plaudit-client --example web_feed [ADDRESS]`.
//!
//! The user's name comes from the page; a real application takes it from its session.

use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use axum::response::Html;
use axum::routing::{get, put};
use axum::{Json, Router};
use plaudit_client::{Client, Error, VoteOptions};
use serde_json::{Value, json};

const KIND: &str = "demo:post";
const POSTS: [&str; 3] = ["Sunrise over the harbour", "Sourdough, attempt nine", "A cat in a box"];

type Reply = Result<Json<Value>, (StatusCode, String)>;

fn failed(error: Error) -> (StatusCode, String) {
    (StatusCode::BAD_GATEWAY, error.to_string())
}

/// One call gives every post's count, and whether this user likes it.
async fn feed(State(client): State<Client>, Path(user): Path<String>) -> Reply {
    let items = client.feed(KIND, &user, 0..POSTS.len() as u64).await.map_err(failed)?;
    let post = |(title, item): (&str, plaudit_client::FeedItem)| json!({"title": title, "count": item.count, "liked": item.liked});
    Ok(Json(POSTS.into_iter().zip(items).map(post).collect()))
}

/// The page says which state it wants, so a double click cannot undo itself.
async fn vote(
    State(client): State<Client>,
    method: Method,
    Path((user, post)): Path<(String, u64)>,
) -> Reply {
    let vote = client.vote(KIND, post, &user, method == Method::PUT, VoteOptions::default());
    let vote = vote.await.map_err(failed)?;
    Ok(Json(json!({"count": vote.count, "liked": vote.liked})))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client =
        Client::connect(&std::env::args().nth(1).unwrap_or("127.0.0.1:7420".into())).await?;
    let app = Router::new()
        .route("/", get(Html(include_str!("web_feed.html"))))
        .route("/users/{user}/feed", get(feed))
        .route("/users/{user}/likes/{post}", put(vote).delete(vote))
        .with_state(client);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("Open http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
