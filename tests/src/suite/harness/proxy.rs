use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;

/// Forwards to a server, and now and then cuts, silences or delays a connection.
pub struct Proxy {
    pub address: String,
    pub upstream: Arc<Mutex<String>>,
    pub connections: Arc<AtomicU64>,
}

impl Proxy {
    pub fn start(upstream: &str, seed: u64) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let proxy = Self {
            address,
            upstream: Arc::new(upstream.to_owned().into()),
            connections: Arc::default(),
        };
        let (upstream, connections, mut random) =
            (proxy.upstream.clone(), proxy.connections.clone(), Rng::with_seed(seed));
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(&*upstream.lock().unwrap()) else { continue };
                connections.fetch_add(1, Relaxed);
                for (from, to) in [(&client, &server), (&server, &client)] {
                    to.set_nodelay(true).unwrap();
                    let (from, to, random) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), random.fork());
                    std::thread::spawn(move || pump(from, to, random));
                }
            }
        });
        proxy
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, mut random: Rng) {
    let mut buffer = [0; 2048];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let (mut bytes, fate) = (&buffer[..length], random.u16(..3_000));
        match fate {
            0..20 => bytes = &bytes[..random.usize(..length)],
            // The sender is cut off at once, and these bytes arrive after it has reconnected.
            20..40 => {
                _ = from.shutdown(Shutdown::Both);
                std::thread::sleep(Duration::from_millis(random.u64(..80)));
            }
            40..100 => std::thread::sleep(Duration::from_millis(2)),
            100 => {
                _ = std::io::copy(&mut from, &mut std::io::sink());
                break;
            }
            _ => {}
        }
        if to.write_all(bytes).is_err() || fate < 40 {
            break;
        }
    }
    _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Write));
}
