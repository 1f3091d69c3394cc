//! A network between nodes that a test can cut.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};

/// Stands for whoever is not a node.
const CLIENT: u8 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cut {
    /// No byte gets from the first node to the second, whichever of them made the connection.
    Bytes(u8, u8),
    /// As with a firewall: only the connections that the first makes to the second hang.
    Calls(u8, u8),
}

#[derive(Clone, Default)]
pub struct Network(Arc<(Mutex<BTreeSet<Cut>>, Condvar)>);

impl Network {
    /// What the earlier cuts held back arrives late, as it does with TCP.
    pub fn set(&self, cuts: impl IntoIterator<Item = Cut>) {
        *self.0.0.lock().unwrap() = cuts.into_iter().collect();
        self.0.1.notify_all();
    }

    fn pump(&self, mut from: TcpStream, mut to: TcpStream, obstacles: [Cut; 2]) {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            let is_cut = |cuts: &mut BTreeSet<Cut>| obstacles.iter().any(|cut| cuts.contains(cut));
            drop(self.0.1.wait_while(self.0.0.lock().unwrap(), is_cut));
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                _ = (from.shutdown(Shutdown::Read), to.shutdown(Shutdown::Write));
                return;
            }
        }
    }
}

/// A node's lasting address, which forwards to wherever the node listens at present.
pub struct Gate {
    pub address: String,
    pub upstream: Arc<Mutex<Option<String>>>,
}

impl Gate {
    pub fn open(network: Network, node: u8) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let gate =
            Self { address: listener.local_addr().unwrap().to_string(), upstream: Arc::default() };
        let upstream = gate.upstream.clone();
        std::thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                let upstream = upstream.lock().unwrap().clone();
                let Some(Ok(server)) = upstream.map(TcpStream::connect) else { continue };
                let network = network.clone();
                std::thread::spawn(move || forward(network, caller, server, node));
            }
        });
        gate
    }
}

fn forward(network: Network, caller: TcpStream, server: TcpStream, node: u8) {
    let mut start = [0; 10];
    let length = caller.peek(&mut start).unwrap_or(0);
    let number = start[..length].strip_prefix(b"PEER ").and_then(|rest| str::from_utf8(rest).ok());
    let from = number.map_or(CLIENT, |number| number.trim().parse().unwrap());
    _ = (caller.set_nodelay(true), server.set_nodelay(true));
    let (back, forth) = (caller.try_clone().unwrap(), server.try_clone().unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            network.pump(caller, forth, [Cut::Bytes(from, node), Cut::Calls(from, node)])
        });
        network.pump(server, back, [Cut::Bytes(node, from), Cut::Calls(from, node)]);
    });
}
