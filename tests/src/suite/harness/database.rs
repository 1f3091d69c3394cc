//! Real SQL databases, each in a directory and on a port of its own.

use std::fs::File;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use plaudit::sql::{Database, Dialect};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::eventually;

pub const SQL_PASSWORD: &str = "hunter2";
/// Neither server runs as root.
const NOBODY: u32 = 65534;

pub struct SqlServer {
    pub dialect: Dialect,
    home: TempDir,
    port: u16,
    child: Option<Child>,
    /// Numbers the database in use.
    generation: u32,
    runtime: Runtime,
}

impl SqlServer {
    pub fn start(dialect: Dialect) -> Self {
        let mut server = Self {
            dialect,
            home: tempfile::tempdir().unwrap(),
            port: TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port(),
            child: None,
            generation: 0,
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(),
        };
        server.install();
        server.restart();
        server.fresh_database();
        server
    }

    fn install(&self) {
        let home = self.home.path();
        if geteuid().is_root() {
            std::os::unix::fs::chown(home, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let (setup, line) = match self.dialect {
            Dialect::MySql => (
                format!("GRANT ALL ON *.* TO ann@'127.0.0.1' IDENTIFIED BY '{SQL_PASSWORD}';"),
                "mariadb-install-db --no-defaults --datadir=HOME/data --skip-test-db",
            ),
            Dialect::Postgres => (
                SQL_PASSWORD.into(),
                "initdb -D data -U ann --pwfile=setup -A scram-sha-256 -E UTF8 --no-sync",
            ),
            Dialect::Sqlite => return,
        };
        std::fs::write(home.join("setup"), setup).unwrap();
        assert!(self.command(line).status().unwrap().success(), "{}", self.log());
    }

    fn command(&self, line: &str) -> Command {
        let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
        let paths = versions.map(|version| version.unwrap().path().join("bin"));
        let paths = paths.chain(["/usr/sbin", "/usr/bin", "/bin"].map(PathBuf::from));
        let line = line.replace("HOME", self.home.path().to_str().unwrap());
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        let log = File::options().create(true).append(true).open(self.home.path().join("log"));
        let log = log.unwrap();
        command.args(words).env_clear().env("PATH", std::env::join_paths(paths).unwrap());
        // A starting MariaDB deletes the temporary tables that it finds, another server's too.
        command.env("TMPDIR", self.home.path());
        command.current_dir(self.home.path()).stdout(log.try_clone().unwrap()).stderr(log);
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
    }

    /// Kills the server if it runs, and starts it again. SQLite has none.
    pub fn restart(&mut self) {
        let port = self.port;
        let line = match self.dialect {
            Dialect::MySql => format!(
                "mariadbd --no-defaults --datadir=HOME/data --socket=HOME/socket --port={port} \
                 --bind-address=127.0.0.1 --skip-name-resolve --init-file=HOME/setup \
                 --character-set-server=utf8mb4"
            ),
            Dialect::Postgres => format!("postgres -D data -h 127.0.0.1 -p {port} -k HOME"),
            Dialect::Sqlite => return,
        };
        self.end(Signal::KILL);
        eventually("the database starts", || {
            // PostgreSQL refuses to start until the killed server's children have gone.
            if self.child.as_mut().is_none_or(|child| child.try_wait().unwrap().is_some()) {
                self.child = Some(self.command(&line).spawn().unwrap());
            }
            let url = self.url_of(0).parse().unwrap();
            self.runtime.block_on(Database::open(&url, true)).is_ok()
        });
    }

    fn end(&mut self, signal: Signal) {
        if let Some(mut child) = self.child.take() {
            kill_process(Pid::from_child(&child), signal).unwrap();
            child.wait().unwrap();
        }
    }

    /// Goes on with a database that has no tables.
    pub fn fresh_database(&mut self) {
        if self.dialect != Dialect::Sqlite {
            self.run(&format!("CREATE DATABASE likes{}", self.generation + 1));
        }
        self.generation += 1;
    }

    pub fn url(&self) -> String {
        self.url_of(self.generation)
    }

    fn url_of(&self, generation: u32) -> String {
        let (scheme, built_in) = match self.dialect {
            Dialect::MySql => ("mysql", "mysql"),
            Dialect::Postgres => ("postgres", "postgres"),
            Dialect::Sqlite => {
                return format!("sqlite://{}/{generation}.db", self.home.path().display());
            }
        };
        let name = if generation == 0 { built_in.into() } else { format!("likes{generation}") };
        format!("{scheme}://ann:{SQL_PASSWORD}@127.0.0.1:{}/{name}", self.port)
    }

    fn with<T>(&self, work: impl AsyncFnOnce(&mut Database) -> T) -> T {
        self.runtime.block_on(async {
            let mut database = Database::open(&self.url().parse().unwrap(), true).await.unwrap();
            let outcome = work(&mut database).await;
            database.close().await.unwrap();
            outcome
        })
    }

    #[track_caller]
    pub fn run(&self, statements: &str) {
        self.with(async |database| database.run(statements).await).unwrap();
    }

    /// A table's rows in sorted order, each as its cells between bars.
    #[track_caller]
    pub fn rows(&self, columns: &str, table: &str) -> Vec<String> {
        let columns: Vec<_> = columns.split(", ").map(|name| self.dialect.text(name)).collect();
        let select = format!("SELECT {} FROM {table}", columns.join(", "));
        let rows = self.with(async |database| database.query(&select, &[]).await).unwrap();
        let joined = |row: Vec<_>| row.into_iter().flatten().collect::<Vec<String>>().join("|");
        let mut rows: Vec<_> = rows.into_iter().map(joined).collect();
        rows.sort();
        rows
    }
}

impl Drop for SqlServer {
    fn drop(&mut self) {
        // A killed PostgreSQL would leave its shared memory behind.
        self.end(if self.dialect == Dialect::Postgres { Signal::QUIT } else { Signal::KILL });
        if std::thread::panicking() {
            eprintln!("the database's log:\n{}", self.log());
        }
    }
}
