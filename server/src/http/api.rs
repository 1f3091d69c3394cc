//! `POST /api`: the console's commands and their replies, as JSON.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::StatusCode;
use hyper::body::Incoming;
use plaudit_protocol::{Request, Value, resp};
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tokio::time::timeout;

use super::Visit;
use super::relay::Lane;
use super::routes::{Rejection, Response, content};
use crate::access::{DEFAULT_USER, Role};

/// A command for each account that a flag shows, all with the longest ids and every byte escaped.
const COMMANDS: usize = 100;
const BODY_BYTES: usize = 64 << 10;
/// The body comes before the password is known, so it must not hold a connection for long.
const BODY_TIME: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Call {
    user: Option<String>,
    #[serde(default)]
    password: String,
    commands: Vec<Vec<String>>,
}

pub async fn answer(visit: &Visit, body: Incoming) -> Result<Response, Rejection> {
    let call = read(body).await?;
    let (users, user) = (&visit.service.settings.users, call.user.as_deref());
    let (user, password) = (user.unwrap_or(DEFAULT_USER).as_bytes(), call.password.as_bytes());
    // The role only tells the page what to offer. The connection signs in and judges for itself.
    let role = if users.is_open() { Some(Role::Admin) } else { users.sign_in(user, password) };
    let role = role.ok_or((StatusCode::UNAUTHORIZED, "the user or the password is wrong"))?;
    let sign_in =
        (!users.is_open()).then_some(Request::Auth { first: user, second: Some(password) });

    let requests: Vec<_> = call
        .commands
        .iter()
        .map(|words| resp::read_request(words.iter().map(String::as_bytes)))
        .collect();
    let lane = requests.iter().flatten().try_fold(Lane::Reads, |most, request| {
        let refusal = (StatusCode::FORBIDDEN, "the console does not run that command");
        Ok(most.max(lane(request).ok_or(refusal)?))
    })?;
    let replies = {
        let _working = visit.working.lock().await;
        visit.relay.run(lane, sign_in.iter().chain(requests.iter().flatten())).await?
    };

    let mut replies = replies.into_iter().skip(sign_in.iter().count());
    let replies = requests.into_iter().map(|request| match request {
        Ok(_) => replies.next().map(to_json),
        Err(refusal) => Some(to_json(Value::Error(refusal))),
    });
    let replies: Option<Vec<_>> = replies.collect();
    let replies =
        replies.ok_or((StatusCode::BAD_GATEWAY, "the server stopped before it replied"))?;
    Ok(content("application/json", json!({ "role": role, "replies": replies }).to_string()))
}

async fn read(body: Incoming) -> Result<Call, Rejection> {
    const TOO_LARGE: Rejection =
        (StatusCode::PAYLOAD_TOO_LARGE, "send at most 100 commands and 64 KiB");
    let body = timeout(BODY_TIME, Limited::new(body, BODY_BYTES).collect()).await;
    let body =
        body.or(Err((StatusCode::REQUEST_TIMEOUT, "the body is late")))?.or(Err(TOO_LARGE))?;
    let malformed = "send an object with user, password and commands, a list of lists of strings";
    let call: Call =
        serde_json::from_slice(&body.to_bytes()).or(Err((StatusCode::BAD_REQUEST, malformed)))?;
    if call.commands.len() > COMMANDS { Err(TOO_LARGE) } else { Ok(call) }
}

/// `None` for what the page has no use for, so that the port can neither write likes nor purge.
fn lane(request: &Request<'_>) -> Option<Lane> {
    use Request::*;
    match request {
        Info { .. } | Kinds {} | Hottest { .. } | Counts { .. } | Uniques { .. } => {
            Some(Lane::Reads)
        }
        Likers { .. } | UserLikes { .. } | Events { block: None, .. } => Some(Lane::Reads),
        Standing { .. } | Standings { .. } | Flags { .. } => Some(Lane::Reads),
        SetStanding { .. } | Dismiss { .. } | Snapshot {} | Audit { .. } => Some(Lane::Jobs),
        _ => None,
    }
}

fn to_json(value: Value) -> Json {
    match value {
        // JavaScript would round a number past 2^53.
        Value::Integer(number) => number.to_string().into(),
        Value::Text(text) => text.into(),
        Value::Nil => Json::Null,
        Value::Array(items) => items.into_iter().map(to_json).collect(),
        Value::Error(refusal) => json!({ "error": refusal.to_string() }),
    }
}
