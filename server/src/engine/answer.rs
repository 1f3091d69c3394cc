//! The reply to each command on the data.

use plaudit_protocol::{Code, Refusal, Replies, Request};

use crate::state::{MAX_KINDS, Outcome, Side, State};

#[inline(always)]
pub fn outcome(outcome: Outcome, replies: &mut Replies) {
    let refusal = match outcome {
        Outcome::Voted { count, liked, changed } => {
            return replies.integers([count.into(), liked.into(), changed.into()]);
        }
        Outcome::TooManyKinds => {
            Refusal::err(format_args!("kind is new, and there are already {MAX_KINDS} kinds"))
        }
        Outcome::TooManyNames => {
            Refusal::new(Code::OutOfMemory, "the kind has as many users or targets as it can hold")
        }
        Outcome::TooManyTokens => Refusal::new(
            Code::TryAgain,
            "ID token is new, and the server remembers as many as it may; they expire after ten minutes",
        ),
    };
    replies.refuse(&refusal);
}

/// Answers a request that changes nothing and may be part of a transaction.
#[inline]
pub fn read(state: &State, request: &Request<'_>, replies: &mut Replies) {
    match *request {
        Request::Feed { kind, user, ref targets } => {
            replies.array(targets.len());
            state.feed(
                kind,
                Some(user),
                targets,
                #[inline(always)]
                |count, liked| {
                    replies.integers([count.into(), liked.into()]);
                },
            );
        }
        Request::Counts { kind, ref targets } => {
            replies.array(targets.len());
            state.feed(kind, None, targets, |count, _| replies.integer(count));
        }
        Request::IsLiker { kind, target, ref users } => {
            replies.array(users.len());
            state.are_likers(kind, target, users, |liked| replies.integer(liked));
        }
        Request::Record { kind, target, user } => match state.record(kind, target, user) {
            Some(record) => {
                replies.integers([
                    record.liked().into(),
                    record.created as i64,
                    record.updated as i64,
                ]);
            }
            None => replies.nil(),
        },
        Request::UserLikes { kind, user: id, limit, cursor }
        | Request::Likers { kind, target: id, limit, cursor } => {
            let side = if let Request::Likers { .. } = request { Side::Target } else { Side::User };
            let limit = limit.unwrap_or_default().0 as usize;
            let page = state.page(kind, side, id, cursor.unwrap_or_default(), limit);
            replies.array(3);
            replies.integer(page.total);
            match page.next {
                Some(cursor) => replies.text(cursor.to_string()),
                None => replies.nil(),
            }
            replies.array(page.items().len());
            for (id, time) in page.items() {
                replies.array(2);
                replies.id(id);
                replies.unsigned(time);
            }
        }
        Request::Kinds {} => {
            let summaries = state.summaries();
            replies.array(summaries.len());
            for summary in summaries {
                replies.array(4);
                replies.text(summary.name.0);
                replies.text("likes");
                replies.unsigned(summary.targets);
                replies.unsigned(summary.total);
            }
        }
        Request::Ping { message: None } => replies.status("PONG"),
        Request::Ping { message: Some(message) } | Request::Echo { message } => {
            replies.text(message)
        }
        _ => unreachable!("{:?} is not a read", request.command()),
    }
}

/// Roughly how many items answering a read takes.
pub fn weight(request: &Request<'_>) -> usize {
    1 + match request {
        Request::Feed { targets: ids, .. }
        | Request::Counts { targets: ids, .. }
        | Request::IsLiker { users: ids, .. } => ids.len(),
        Request::UserLikes { limit, .. } | Request::Likers { limit, .. } => {
            limit.unwrap_or_default().0 as usize
        }
        Request::Kinds {} => MAX_KINDS,
        _ => 0,
    }
}
