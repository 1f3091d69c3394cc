//! Importing from a real Redis.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use redis::{Connection, FromRedisValue, cmd};

use super::contents;
use crate::command_line::{failure, success};
use crate::docs::page;
use crate::harness::{Server, eventually};

pub struct Redis {
    pub url: String,
    child: Child,
    connection: Connection,
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Redis {
    pub fn start() -> Self {
        let port = free_port();
        let mut command = Command::new(page(".tools/redis/bin/redis-server"));
        command.args(["--save", "", "--bind", "127.0.0.1", "--requirepass", "secret", "--port"]);
        let child = command.arg(port.to_string()).stdout(Stdio::null()).spawn().unwrap();
        let url = format!("redis://default:secret@127.0.0.1:{port}/2");
        let client = redis::Client::open(&*url).unwrap();
        eventually("Redis starts", || client.get_connection().is_ok());
        Self { url, child, connection: client.get_connection().unwrap() }
    }

    pub fn ask<T: FromRedisValue>(&mut self, line: &str) -> T {
        let words: Vec<_> = line.split(' ').collect();
        cmd(words[0]).arg(&words[1..]).query(&mut self.connection).unwrap()
    }

    pub fn run(&mut self, lines: &[&str]) {
        lines.iter().for_each(|line| self.ask(line));
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

#[test]
#[ignore = "needs Redis"]
fn sets_sorted_sets_and_counters() {
    let (server, mut redis) = (Server::start(""), Redis::start());
    redis.run(&[
        "SADD like_users:post:007 ann bo",
        "ZADD like_users:post:8 1700000000.5 ann 1700000000600 bo",
        "SADD liked_by:cy at://a:b",
        "SET shares:7 -9007199254740993",
        "SET unrelated 1",
    ]);
    server.ask("UNLIKE post 007 bo AT 5");
    for flags in ["", "--keys liked_by:{user} --kind post", "--keys shares:* --kind shares"] {
        success(server.tool(&format!("import {} {flags}", redis.url)));
    }
    let expected = [
        "counter,shares,7,,,,,-9007199254740993",
        "record,post,007,ann,1,0,0",
        "record,post,007,bo,0,5,5",
        "record,post,8,ann,1,1700000000500,1700000000500",
        "record,post,8,bo,1,1700000000600,1700000000600",
        "record,post,at://a:b,cy,1,0,0",
    ];
    assert_eq!(contents(&server), expected);

    redis.run(&["HSET like_users:post:9 a 1", "SET like_users:n:1 x", "SADD like_users:a:b:c d"]);
    let message = failure(server.tool(&format!("import {}", redis.url)));
    for cause in ["post:9': it is a hash", "n:1': 'x'", "a:b:c': the key splits"] {
        assert!(message.contains(cause) && !message.contains("secret"), "{message}");
    }
    let message = failure(server.tool(&format!("import {} --keys likes:*", redis.url)));
    assert!(message.contains("no key matches"), "{message}");
    assert_eq!(contents(&server), expected);
}

#[test]
#[ignore = "needs Redis"]
fn many_keys_and_large_sets_are_read_in_pages() {
    let (server, mut redis) = (Server::start(""), Redis::start());
    let users: String = (0..5_000).map(|user| format!(" {user}")).collect();
    redis.run(&[&format!("SADD like_users:hot{users}")]);
    (0..1_000).for_each(|target| redis.run(&[&format!("SADD like_users:{target} ann")]));
    let url = redis.url.replace(":secret", "");
    let mut command = server.tool_command(&format!("import {url} --kind post"));
    success(command.env("PLAUDIT_REDIS_PASSWORD", "secret").output().unwrap());
    assert_eq!(server.ask("KINDS").to_string(), r#"[["post", "likes", 1001, 6000]]"#);
}

#[test]
#[ignore = "needs Redis"]
fn tls_checks_the_certificate() {
    let (server, mut redis, port) = (Server::start(""), Redis::start(), free_port());
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| server.home().join(name));
    std::fs::write(&cert, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let files = format!("tls-cert-file {} tls-key-file {}", cert.display(), key.display());
    redis.run(&[
        &format!("CONFIG SET {files} tls-auth-clients no tls-port {port}"),
        "SADD like_users:post:1 ann",
    ]);
    let import = format!("import rediss://:secret@127.0.0.1:{port}/2");
    assert!(failure(server.tool(&import)).contains("certificate"));
    success(server.tool_command(&import).env("SSL_CERT_FILE", cert).output().unwrap());
    assert_eq!(contents(&server), ["record,post,1,ann,1,0,0"]);
}
