//! A group's membership. All of it needs the admin role, and gives the status after the change.

use plaudit_protocol::{GroupOrder, Request};

use crate::reply::records;
use crate::{Call, Client};

records! {
    /// A group as its leader sees it, or without one as the node that was asked does.
    #[derive(Clone, Debug, PartialEq, Eq)]
    GroupStatus {
        term: u64,
        leader: Option<u64>,
        members: Vec<GroupMember>,
    }

    /// One node of a group.
    #[derive(Clone, Debug, PartialEq, Eq)]
    GroupMember {
        node: u64,
        address: String,
        /// `leader`, `follower`, or `learner` while it catches up.
        role: String,
        /// Log entries that it lacks.
        lag: Option<u64>,
        /// Since it last answered the leader.
        silence_ms: Option<u64>,
    }
}

impl Client {
    fn order(
        &self,
        order: GroupOrder,
        node: Option<u8>,
        address: Option<&str>,
    ) -> Call<GroupStatus> {
        self.call(&Request::Group {
            order,
            node: node.map(u64::from),
            address: address.map(str::as_bytes),
        })
    }

    pub fn group_status(&self) -> Call<GroupStatus> {
        self.order(GroupOrder::Status, None, None)
    }

    /// Completes once the node has caught up and votes.
    pub fn add_node(&self, node: u8, address: &str) -> Call<GroupStatus> {
        self.order(GroupOrder::Add, Some(node), Some(address))
    }

    pub fn remove_node(&self, node: u8) -> Call<GroupStatus> {
        self.order(GroupOrder::Remove, Some(node), None)
    }

    /// Without a node, to the one that is best placed.
    pub fn transfer_leadership(&self, node: Option<u8>) -> Call<GroupStatus> {
        self.order(GroupOrder::Transfer, node, None)
    }
}
