//! The command table described to people and to Redis tools.

use crate::command::{ArgumentSpec, Repeat, Spec};
use crate::{Class, Code, Command, Replies};

/// The text of `docs/commands.md`.
pub fn markdown() -> String {
    let mut page = String::from(
        "# Commands\n\n\
         <!-- Generated from the command table: `UPDATE_DOCS=1 cargo test -p plaudit-tests docs`. -->\n\n\
         Names and option words ignore case. [Behaviour](behaviour.md) has the rules for ids, \
         times, pages, tokens and transactions.\n",
    );
    let sections: [(&str, &[Class]); 5] = [
        ("Writes", &[Class::Write]),
        ("Reads", &[Class::Read, Class::History]),
        ("Moderation", &[Class::Moderate]),
        ("Administration", &[Class::Admin]),
        ("Connection", &[Class::Connection, Class::Greeting]),
    ];
    for (title, classes) in sections {
        page += &format!("\n## {title}\n\n| Command | Opcode | Reply | |\n|---|---|---|---|\n");
        for &command in Command::ALL.iter().filter(|c| classes.contains(&c.spec().class)) {
            let (spec, opcode) = (command.spec(), command as u8);
            let Spec { reply, summary, .. } = spec;
            page += &format!(
                "| `{}` | `{opcode:02X}` | `{reply}` | {summary} |\n",
                spec.syntax().replace('|', "\\|")
            );
        }
    }
    page += "\n## Errors\n\nAn error means that the command changed nothing.\n\n";
    page += "| First word | Meaning |\n|---|---|\n";
    for code in Code::ALL {
        page += &format!("| `{}` | {} |\n", code.word(), code.meaning());
    }
    page
}

/// One command's element in the reply to `COMMAND` and `COMMAND INFO`.
pub fn put_info(replies: &mut Replies, spec: &Spec) {
    let required = spec.arguments.iter().filter(|argument| argument.repeat == Repeat::Once).count();
    let arity = 1 + required as i64;
    replies.array(10);
    replies.text(spec.name.to_ascii_lowercase());
    replies.integer(if required == spec.arguments.len() { arity } else { -arity });
    replies.array(1);
    replies.status(match spec.class {
        Class::Write | Class::Moderate => "write",
        Class::Read | Class::History => "readonly",
        Class::Admin => "admin",
        Class::Connection => "fast",
        Class::Greeting => "no_auth",
    });
    // No argument is a Redis key: first key, last key, step.
    (0..3).for_each(|_| replies.integer(0));
    // ACL categories, tips, key specifications, subcommands.
    (0..4).for_each(|_| replies.array(0));
}

/// One command's key and value in the reply to `COMMAND DOCS`.
pub fn put_docs(replies: &mut Replies, spec: &Spec) {
    let group = match spec.class {
        Class::Write | Class::Read | Class::History | Class::Moderate => "likes",
        Class::Admin => "server",
        Class::Connection | Class::Greeting => "connection",
    };
    replies.text(spec.name.to_ascii_lowercase());
    replies.map(3 + usize::from(!spec.arguments.is_empty()));
    for text in ["summary", spec.summary, "since", "0.1.0", "group", group] {
        replies.text(text);
    }
    if !spec.arguments.is_empty() {
        replies.text("arguments");
        replies.array(spec.arguments.len());
        spec.arguments.iter().for_each(|argument| put_argument_docs(replies, argument));
    }
}

fn put_argument_docs(replies: &mut Replies, argument: &ArgumentSpec) {
    let flags: &[&str] = match argument.repeat {
        Repeat::Once | Repeat::Phrase => &[],
        Repeat::Optional => &["optional"],
        Repeat::Many => &["optional", "multiple"],
    };
    replies.map(3 + usize::from(argument.word.is_some()));
    let (name, of_type) = match *argument {
        ArgumentSpec { name: "", word: Some(word), .. } => (word, "pure-token"),
        ArgumentSpec { name, integer, .. } => (name, if integer { "integer" } else { "string" }),
    };
    for text in ["name", name, "type", of_type] {
        replies.text(text);
    }
    if let Some(word) = argument.word {
        replies.text("token");
        replies.text(word);
    }
    replies.text("flags");
    replies.array(flags.len());
    // redis-cli aborts unless these are status replies.
    flags.iter().for_each(|flag| replies.status(flag));
}
