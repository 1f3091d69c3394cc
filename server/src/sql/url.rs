//! Where a database is, in a form that is safe to print.

use std::fmt;
use std::str::FromStr;

use anyhow::{bail, ensure};

use super::Dialect;

/// Prints without its user, password and parameters. Parse it after clap has run, because clap
/// repeats a value that it refuses.
#[derive(Clone)]
pub struct DatabaseUrl {
    pub(super) dialect: Dialect,
    pub(super) secret: String,
    shown: String,
}

impl DatabaseUrl {
    /// Whether the text starts like the URL of a database that is supported.
    pub fn recognizes(text: &str) -> bool {
        text.split_once("://").is_some_and(|(scheme, _)| dialect(scheme).is_some())
    }
}

fn dialect(scheme: &str) -> Option<Dialect> {
    match scheme {
        "mysql" | "mariadb" => Some(Dialect::MySql),
        "postgres" | "postgresql" => Some(Dialect::Postgres),
        "sqlite" => Some(Dialect::Sqlite),
        _ => None,
    }
}

impl FromStr for DatabaseUrl {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let Some(dialect) = dialect(scheme) else {
            bail!("a database's URL starts with mysql://, postgres:// or sqlite://");
        };
        let shown = if dialect == Dialect::Sqlite {
            ensure!(!rest.is_empty(), "sqlite:// needs a path, as in sqlite://likes.db");
            text.to_owned()
        } else {
            let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
            // Otherwise a piece of the password would be taken for a name, and printed.
            ensure!(
                !path.contains('@'),
                "in a URL's password, write / as %2F, ? as %3F, # as %23 and @ as %40"
            );
            let host = authority.rsplit('@').next().unwrap_or_default();
            let port = host.rsplit(']').next().and_then(|host| host.split_once(':'));
            ensure!(
                port.is_none_or(|(_, port)| port.parse::<u16>().is_ok()),
                "the URL must have the form {scheme}://user:password@host:port/database"
            );
            format!("{scheme}://{host}{}", path.split(['?', '#']).next().unwrap_or_default())
        };
        Ok(Self { dialect, secret: text.to_owned(), shown })
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_password_is_printed() {
        for url in [
            "mysql://ann:secret@db:3306/shop",
            "mysql://ann:a@secret@db/shop",
            "mysql://ann:12/secret@db/shop",
            "mysql://ann:secret",
            "postgres://ann:secret#1@db/shop",
            "postgres://db/shop?password=secret",
            "postgres://db/shop?password=a@secret",
            "oracle://ann:secret@db",
            "ann:secret@db",
        ] {
            let printed = format!("{:?}", url.parse::<DatabaseUrl>().map_err(|e| e.to_string()));
            assert!(!printed.contains("secret"), "{printed}");
        }
        let url: DatabaseUrl =
            "postgres://ann:secret@[::1]:5/shop?sslmode=require".parse().unwrap();
        assert_eq!(url.to_string(), "postgres://[::1]:5/shop");
    }
}
