//! How subcommands reach a running server.

use std::path::PathBuf;

use anyhow::ensure;
use plaudit_client::{Client, Error, Options, Tls};

use crate::settings::{DEFAULT_ADDRESS, password_from_environment, trusting};

#[derive(Clone, Debug, clap::Args)]
pub struct Remote {
    /// The server's address, or those of a group's nodes with commas between them
    #[arg(long, env = "PLAUDIT_ADDR", default_value = DEFAULT_ADDRESS)]
    pub addr: String,
    /// The user to sign in as; PLAUDIT_PASSWORD gives the password
    #[arg(long, env = "PLAUDIT_USER", value_name = "NAME")]
    pub user: Option<String>,
    /// Use TLS, trusting the system's certificate authorities
    #[arg(long, env = "PLAUDIT_TLS")]
    tls: bool,
    /// Use TLS, trusting the PEM certificates in this file
    #[arg(long, env = "PLAUDIT_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

fn has_port(address: &str) -> bool {
    let parts = address.trim().rsplit_once(':');
    parts.is_some_and(|(host, port)| !host.contains('/') && port.parse::<u16>().is_ok())
}

impl Remote {
    pub fn options(&self) -> anyhow::Result<Options> {
        ensure!(
            self.addr.split(',').all(has_port),
            "--addr must be a host and a port, such as {DEFAULT_ADDRESS}"
        );
        let mut options = Options::default();
        (options.user, options.password) = (self.user.clone(), password_from_environment());
        options.tls = match &self.tls_ca {
            Some(path) => Some(trusting(path)?),
            None => self.tls.then(Tls::system).transpose()?,
        };
        Ok(options)
    }

    /// One connection, for work that depends on it staying the same one.
    pub async fn connect(&self) -> anyhow::Result<Client> {
        self.connect_patiently(false).await
    }

    /// Carries on through a failover, if there are other nodes to turn to.
    pub async fn connect_to_group(&self) -> anyhow::Result<Client> {
        self.connect_patiently(self.addr.contains(',')).await
    }

    async fn connect_patiently(&self, reconnect: bool) -> anyhow::Result<Client> {
        let mut options = self.options()?;
        (options.reconnect, options.timeout) = (reconnect, std::time::Duration::from_secs(60));
        self.connect_with(options).await
    }

    pub async fn connect_with(&self, options: Options) -> anyhow::Result<Client> {
        Client::connect_with(&self.addr, options).await.map_err(|error| {
            let hint = match &error {
                Error::NotSent(_) => " (`plaudit serve` starts one, and --addr names another)",
                _ => "",
            };
            anyhow::Error::from(error)
                .context(format!("cannot use the server at {}{hint}", self.addr))
        })
    }
}
