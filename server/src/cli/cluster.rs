//! `plaudit cluster`: a group's membership.

use std::io::{Write, stdout};
use std::num::NonZeroU8;

use anyhow::ensure;
use plaudit_client::GroupStatus;

use super::remote::Remote;
use crate::settings::PeerAddress;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    order: Order,
}

#[derive(Debug, clap::Subcommand)]
enum Order {
    /// Show the members; exit non-zero if they have no leader
    Status(Remote),
    /// Add a node that runs on an empty directory, or give a member a new address
    Add {
        #[arg(value_name = "ID=HOST:PORT")]
        node: PeerAddress,
        #[command(flatten)]
        remote: Remote,
    },
    /// Remove a node, whether it is up or not
    Remove {
        id: NonZeroU8,
        #[command(flatten)]
        remote: Remote,
    },
    /// Hand leadership to a node, or to the one that is best placed
    Transfer {
        id: Option<NonZeroU8>,
        #[command(flatten)]
        remote: Remote,
    },
}

pub fn run(Arguments { order }: Arguments) -> anyhow::Result<()> {
    let (Order::Status(remote)
    | Order::Add { remote, .. }
    | Order::Remove { remote, .. }
    | Order::Transfer { remote, .. }) = &order;
    let GroupStatus { term, leader, members, .. } = super::runtime(1)?.block_on(async {
        let client = remote.connect().await?;
        let status = match &order {
            Order::Status(_) => client.group_status(),
            Order::Add { node, .. } => client.add_node(node.number, &node.address),
            Order::Remove { id, .. } => client.remove_node(id.get()),
            Order::Transfer { id, .. } => client.transfer_leadership(id.map(NonZeroU8::get)),
        };
        anyhow::Ok(status.await?)
    })?;
    let (out, width) = (
        &mut stdout(),
        members.iter().map(|member| member.address.len()).max().unwrap_or(0).max(7),
    );
    writeln!(out, "term {term}\nnode  {:width$}  role      {:>9}  heard", "address", "lag")?;
    for member in members {
        let lag = member.lag.map_or("?".into(), |lag| lag.to_string());
        let heard = member
            .silence_ms
            .map_or("?".into(), |millis| format!("{:.1}s ago", millis as f64 / 1e3));
        writeln!(
            out,
            "{:<4}  {:width$}  {:8}  {lag:>9}  {heard}",
            member.node, member.address, member.role
        )?;
    }
    ensure!(
        leader.is_some() || !matches!(order, Order::Status(_)),
        "this node reaches no leader with a majority"
    );
    Ok(())
}
