//! How subcommands reach a running server.

use anyhow::Context;
use plaudit_client::Client;

use crate::settings::{DEFAULT_ADDRESS, PASSWORD_VARIABLE};

#[derive(Clone, Debug, clap::Args)]
pub struct Remote {
    /// The server's address; PLAUDIT_PASSWORD gives its password
    #[arg(long, env = "PLAUDIT_ADDR", default_value = DEFAULT_ADDRESS)]
    pub addr: String,
}

impl Remote {
    pub fn password() -> Option<String> {
        std::env::var(PASSWORD_VARIABLE).ok().filter(|password| !password.is_empty())
    }

    pub async fn connect(&self) -> anyhow::Result<Client> {
        let client = Client::connect(&self.addr).await.with_context(|| self.addr.clone())?;
        if let Some(password) = Self::password() {
            client.auth(&password).await?;
        }
        Ok(client)
    }
}
