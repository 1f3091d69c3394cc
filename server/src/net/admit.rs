//! Turns a write into what is logged, with all that the clock and the settings decide about it.

use plaudit_protocol::limits::{CLIENT_MILLIS, FUTURE_MILLIS};
use plaudit_protocol::{Id, Refusal, Request, Time};
use siphasher::sip128::SipHasher13;

use crate::settings::Settings;
use crate::stored::{How, Numbers, Op, Put, Tally, Vote};

#[inline(always)]
pub fn write<'a>(request: &Request<'a>, now: u64, settings: &Settings) -> Result<Op<'a>, Refusal> {
    let (kind, target, how, token) = match *request {
        Request::Like { kind, target, user, at, token, .. }
        | Request::Unlike { kind, target, user, at, token, .. } => {
            let at = at.map(|Time(at)| at);
            if let Some(at) = at.filter(|&at| at > now + FUTURE_MILLIS) {
                let cause = "is more than five minutes ahead of the server's clock";
                return Err(Refusal::err(format_args!(
                    "AT time {at} {cause}; times are Unix milliseconds"
                )));
            }
            let liked = matches!(request, Request::Like { .. });
            return Ok(Op::Vote(Vote { kind, target, user, liked, at, token }));
        }
        Request::Bump { kind, target, by, floor, token } => {
            (kind, target, How::Bump { by: by.unwrap_or(1), floor }, token)
        }
        Request::SetCount { kind, target, value } => (kind, target, How::Set(value), None),
        Request::View { kind, target, user, token } => (
            kind,
            target,
            How::View { user, window: settings.view_windows.get(kind.0).copied().unwrap_or(0) },
            token,
        ),
        _ => unreachable!("{:?} is not a write", request.command()),
    };
    Ok(Op::Tally(Tally { kind, target, how, token }))
}

pub fn numbers(client: Id<'_>, first: u64, answered: u64, age: u64) -> Result<Numbers, Refusal> {
    if answered > first || i64::try_from(first).is_err() {
        return Err(Refusal::err("first must be at least answered, and below 2^63"));
    }
    let mut name = Vec::new();
    name.put_id(client);
    // Half, to leave room for the time that the request itself is under way.
    let must_be_known = age >= CLIENT_MILLIS / 2;
    let client = SipHasher13::new().hash(&name).as_u128();
    Ok(Numbers { client, first, answered, count: 0, must_be_known })
}
