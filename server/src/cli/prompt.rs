//! `plaudit cli`: one command, or a prompt.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{bail, ensure};
use plaudit_client::Client;
use plaudit_protocol::{Command, Request, Value, resp};
use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};
use tokio::runtime::Runtime;

use super::remote::Remote;

/// An array that does not fit in this many characters is shown an item a line.
const LINE_WIDTH: usize = 80;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    remote: Remote,
    /// A command and its arguments, or `help`; without one, commands are read a line at a time
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<String>,
}

struct Prompt {
    runtime: Runtime,
    remote: Remote,
    client: Option<Client>,
    in_transaction: bool,
}

pub fn run(Arguments { remote, command }: Arguments) -> anyhow::Result<()> {
    let mut prompt =
        Prompt { runtime: super::runtime(1)?, remote, client: None, in_transaction: false };
    if command.is_empty() {
        return prompt.converse();
    }
    // It would be sent as an id, and perhaps to the wrong server.
    if let Some(flag) = command.iter().find(|word| is_own_flag(word)) {
        bail!(
            "{flag} must come before the command; to use it as an id, send the command on standard input"
        );
    }
    prompt.execute(&command.into_iter().map(String::into_bytes).collect::<Vec<_>>())
}

fn is_own_flag(word: &str) -> bool {
    let name = word.strip_prefix("--").and_then(|flag| flag.split('=').next());
    let flags = <Remote as clap::Args>::augment_args(clap::Command::new("cli"));
    name.is_some_and(|name| {
        name == "help" || flags.get_arguments().any(|it| it.get_long() == Some(name))
    })
}

impl Prompt {
    fn converse(&mut self) -> anyhow::Result<()> {
        self.connected()?;
        let interactive = std::io::stdin().is_terminal();
        let history =
            std::env::home_dir().filter(|_| interactive).map(|home| home.join(".plaudit_history"));
        let mut editor =
            DefaultEditor::with_config(Config::builder().max_history_size(1000)?.build())?;
        // History is a convenience: the prompt works without a readable or writable file.
        history.iter().for_each(|path: &PathBuf| _ = editor.load_history(path));
        if interactive {
            eprintln!(
                "Connected to {}. Type help for the commands, quit to leave.",
                self.remote.addr
            );
        }
        let mut failures = 0;
        loop {
            let line = match editor.readline(if interactive { "plaudit> " } else { "" }) {
                Ok(line) => line,
                Err(ReadlineError::Interrupted) => continue,
                Err(ReadlineError::Eof) => break,
                Err(error) => return Err(error.into()),
            };
            let words = resp::split_words(line.as_bytes());
            let first = line.split_whitespace().next().unwrap_or_default().to_lowercase();
            match &*first {
                "" => continue,
                "quit" | "exit" => break,
                // These carry passwords.
                "auth" | "hello" => {}
                _ => _ = editor.add_history_entry(&line)?,
            }
            history.iter().for_each(|path| _ = editor.append_history(path));
            if interactive && !self.in_transaction {
                // The server may have gone while the prompt waited.
                self.client.take_if(|client| {
                    self.runtime
                        .block_on(client.ping())
                        .is_err_and(|error| !matches!(error, plaudit_client::Error::Refused(_)))
                });
            }
            if let Err(error) = words.map_err(Into::into).and_then(|words| self.execute(&words)) {
                eprintln!("(error) {error:#}");
                failures += 1;
            }
        }
        ensure!(interactive || failures == 0, "{failures} of the commands failed");
        Ok(())
    }

    fn connected(&mut self) -> anyhow::Result<Client> {
        match &self.client {
            Some(client) => Ok(client.clone()),
            None => Ok(self.client.insert(self.runtime.block_on(self.remote.connect())?).clone()),
        }
    }

    fn execute(&mut self, words: &[Vec<u8>]) -> anyhow::Result<()> {
        let text = match words {
            [first, topics @ ..] if first.eq_ignore_ascii_case(b"help") => help(topics)?,
            _ => self.send(words)?,
        };
        Ok(writeln!(std::io::stdout(), "{}", text.trim_end())?)
    }

    fn send(&mut self, words: &[Vec<u8>]) -> anyhow::Result<String> {
        let request = match resp::read_request(words.iter().map(Vec::as_slice)) {
            Ok(request) => request,
            Err(refusal) if self.in_transaction => {
                // The server has to see a refused command, so that it drops the transaction too.
                _ = self.connected()?.request(&Request::Select { index: b"" });
                bail!(refusal)
            }
            Err(refusal) => bail!(refusal),
        };
        let reply = self.connected()?.request(&request);
        let reply = self.runtime.block_on(reply);
        match (&reply, request) {
            (Err(plaudit_client::Error::NotSent(_) | plaudit_client::Error::Unanswered(_)), _) => {
                (self.client, self.in_transaction) = (None, false)
            }
            (Ok(_), Request::Multi {}) => self.in_transaction = true,
            (_, Request::Exec {} | Request::Discard {}) => self.in_transaction = false,
            _ => {}
        }
        Ok(match reply? {
            Value::Text(text) => text.replace("\r\n", "\n"),
            value => layout(&value, 0),
        })
    }
}

fn layout(value: &Value, indent: usize) -> String {
    let line = value.to_string();
    match value {
        Value::Array(items) if indent + line.len() > LINE_WIDTH => {
            let lines: Vec<_> = items.iter().map(|item| layout(item, indent + 1)).collect();
            format!("[{}]", lines.join(&format!(",\n{}", " ".repeat(indent + 1))))
        }
        _ => line,
    }
}

fn help(topics: &[Vec<u8>]) -> anyhow::Result<String> {
    if topics.is_empty() {
        let lines: Vec<_> = Command::ALL.iter().map(|command| command.spec().syntax()).collect();
        return Ok(format!("{}\n\nType help and a command's name for more.", lines.join("\n")));
    }
    let describe = |topic: &Vec<u8>| {
        let spec = Command::from_name(topic)?.spec();
        Ok(format!("{}\n  {}\n  Reply: {}\n", spec.syntax(), spec.summary, spec.reply))
    };
    topics.iter().map(describe).collect()
}
