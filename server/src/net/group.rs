//! The `GROUP` command.

use std::num::NonZeroU8;

use plaudit_protocol::{Atom, GroupOrder, Refusal, Replies};

use super::Service;
use crate::cluster::Order;

pub async fn answer(
    service: &Service,
    order: GroupOrder,
    node: Option<u64>,
    address: Option<&[u8]>,
    replies: &mut Replies,
) -> Result<(), Refusal> {
    let group = service.group().ok_or_else(|| Refusal::err("this server is not in a group"))?;
    let number = |node: u64| u8::try_from(node).ok().and_then(NonZeroU8::new).map(NonZeroU8::get);
    let node = node
        .map(|node| number(node).ok_or_else(|| Refusal::err("node must be from 1 to 255")))
        .transpose()?;
    let order = match (order, node, address.map(str::from_utf8)) {
        (GroupOrder::Status, None, None) => Order::Status,
        (GroupOrder::Add, Some(node), Some(Ok(address))) => Order::Add(node, address.into()),
        (GroupOrder::Remove, Some(node), None) => Order::Remove(node),
        (GroupOrder::Transfer, node, None) => Order::Transfer(node),
        _ => {
            return Err(Refusal::err(
                "GROUP takes STATUS, ADD node address, REMOVE node or TRANSFER [node]",
            ));
        }
    };
    let status = group.order(order).await.map_err(|error| {
        error.downcast().unwrap_or_else(|error| Refusal::err(format_args!("{error:#}")))
    })?;
    let integer =
        |number: Option<u64>| number.map_or(Atom::Nil, |number| Atom::Integer(number as i64));
    replies.array(3);
    replies.unsigned(status.term);
    replies.atom(integer(status.leader.map(u64::from)));
    replies.array(status.members.len());
    for member in &status.members {
        replies.array(5);
        replies.integer(member.number());
        replies.text(&member.address);
        replies.text(match member.is_voter {
            true if status.leader == Some(member.number()) => "leader",
            true => "follower",
            false => "learner",
        });
        replies.atom(integer(member.lag));
        replies.atom(integer(member.silence.map(|silence| silence.as_millis() as u64)));
    }
    Ok(())
}
