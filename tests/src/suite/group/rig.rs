//! A group's nodes, and the ways to ask how it stands.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::process::Command;

use plaudit_client::blocking::Client;

use super::gate::{Cut, Gate, Network};
use crate::harness::{Server, Shape, eventually};

pub struct Group {
    pub network: Network,
    /// For every node.
    pub flags: String,
    nodes: BTreeMap<u8, (Server, Gate)>,
}

impl Index<u8> for Group {
    type Output = Server;

    fn index(&self, node: u8) -> &Server {
        &self.nodes[&node].0
    }
}

impl IndexMut<u8> for Group {
    fn index_mut(&mut self, node: u8) -> &mut Server {
        &mut self.nodes.get_mut(&node).unwrap().0
    }
}

impl Group {
    pub fn stopped(size: u8, flags: &str) -> Self {
        let mut group =
            Self { network: Network::default(), flags: flags.into(), nodes: BTreeMap::new() };
        (1..=size).for_each(|node| group.provide(node));
        group
    }

    pub fn start(size: u8, flags: &str) -> Self {
        let mut group = Self::stopped(size, flags);
        group.start_all();
        group
    }

    /// Gives a node a directory and an address.
    pub fn provide(&mut self, node: u8) {
        self.nodes.insert(node, (Server::stopped(), Gate::open(self.network.clone(), node)));
    }

    pub fn start_all(&mut self) {
        self.all().into_iter().for_each(|node| self.restart(node));
        self.await_agreement();
    }

    pub fn all(&self) -> Vec<u8> {
        self.nodes.keys().copied().collect()
    }

    pub fn others(&self, node: u8) -> Vec<u8> {
        self.nodes.keys().copied().filter(|&other| other != node).collect()
    }

    fn running(&self) -> impl Iterator<Item = (u8, &Server)> {
        self.nodes
            .iter()
            .map(|(&node, (server, _))| (node, server))
            .filter(|(_, server)| server.is_running())
    }

    pub fn address(&self, node: u8) -> &str {
        &self.nodes[&node].1.address
    }

    pub fn addresses(&self) -> String {
        self.nodes.keys().map(|&node| self.address(node)).collect::<Vec<_>>().join(",")
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.addresses()).unwrap()
    }

    pub fn command(&self, node: u8) -> Command {
        let peers: Vec<_> =
            self.nodes.keys().map(|&node| format!("{node}={}", self.address(node))).collect();
        self[node].serve_command(&format!(
            "--node-id {node} --peers {} {}",
            peers.join(","),
            self.flags
        ))
    }

    /// Kills the node if it runs, and waits only until it listens again.
    pub fn restart(&mut self, node: u8) {
        self.launch(node, self.command(node));
    }

    pub fn launch(&mut self, node: u8, command: Command) {
        self.kill(node);
        self[node].launch_until("listening", command).unwrap();
        *self.nodes[&node].1.upstream.lock().unwrap() = Some(self[node].address.clone());
    }

    pub fn kill(&mut self, node: u8) {
        // Another test's server may get the port.
        *self.nodes[&node].1.upstream.lock().unwrap() = None;
        self[node].kill();
    }

    pub fn stop(&mut self, node: u8) {
        self[node].stop();
        self.kill(node);
    }

    pub fn wipe(&mut self, node: u8) {
        self.kill(node);
        std::fs::remove_dir_all(self[node].dir()).unwrap();
    }

    pub fn isolate(&self, node: u8) {
        let both_ways = |other| [Cut::Bytes(node, other), Cut::Bytes(other, node)];
        self.network.set(self.others(node).into_iter().flat_map(both_ways));
    }

    /// Waits until all running nodes name the same running leader.
    #[track_caller]
    pub fn leader(&self) -> u8 {
        let mut leader = None;
        eventually("the nodes agree on a leader", || {
            let named: Vec<_> = self
                .running()
                .map(|(_, server)| server.info_text("leader_id").parse().ok())
                .collect();
            leader = named[0].filter(|&node| self[node].is_running());
            leader.is_some() && named.iter().all(|&node| node == leader)
        });
        leader.unwrap()
    }

    pub fn follower(&self) -> u8 {
        self.others(self.leader())[0]
    }

    /// Each member's number and role, as the leader sees them.
    pub fn roles(&self) -> Vec<(u8, String)> {
        let status = self[self.leader()].ask("GROUP STATUS");
        status
            .at(2)
            .items()
            .iter()
            .map(|member| (member.at(0).int() as u8, member.at(2).text().into()))
            .collect()
    }

    #[track_caller]
    pub fn await_voters(&self, nodes: &[u8]) {
        eventually("these nodes vote", || {
            let roles = self.roles();
            roles.iter().all(|(_, role)| role != "learner")
                && roles.iter().map(|(node, _)| node).eq(nodes)
        });
    }

    /// Waits until all running nodes answer, and gives their digest, which must be one.
    #[track_caller]
    pub fn await_agreement(&self) -> String {
        let mut digests = Vec::new();
        eventually("every node gives a digest", || {
            digests = self.running().map(|(_, server)| server.ask("DIGEST").to_string()).collect();
            !digests.iter().any(|digest| digest.starts_with("(error)"))
        });
        assert!(digests.iter().all(|digest| *digest == digests[0]), "{digests:?}");
        digests.remove(0)
    }
}
