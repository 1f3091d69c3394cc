//! Patterns such as `like_users:{kind}:{target}`, which say what the parts of a Redis key mean.

use anyhow::{Context, Result, ensure};

const PLACEHOLDERS: [&str; 3] = ["{kind}", "{target}", "{user}"];

/// What a key names. A part that its pattern lacks is empty.
#[derive(Debug, PartialEq, Eq)]
pub struct Parts<'a> {
    pub kind: &'a str,
    pub target: &'a str,
    pub user: &'a str,
}

#[derive(Debug)]
pub struct KeyPattern {
    prefix: String,
    /// Each placeholder's position in `PLACEHOLDERS`, and the text after it.
    fields: Vec<(usize, String)>,
}

impl KeyPattern {
    /// A `*` is the target, after the kind and a colon if nothing else gives the kind.
    pub fn new(pattern: &str, has_default_kind: bool) -> Result<Self> {
        let has_kind = has_default_kind || pattern.contains("{kind}");
        let mut rest = pattern.replace('*', if has_kind { "{target}" } else { "{kind}:{target}" });
        let [kinds, targets, users] = PLACEHOLDERS.map(|it| rest.matches(it).count());
        ensure!(
            targets + users == 1 && kinds <= 1,
            "--keys {pattern} must have one *, {{target}} or {{user}}, and at most one {{kind}}"
        );
        ensure!(has_default_kind || kinds == 1, "--keys {pattern} needs {{kind}} or --kind");
        let mut found: Vec<_> =
            (0..3).filter_map(|field| Some((rest.find(PLACEHOLDERS[field])?, field))).collect();
        found.sort();
        let mut fields = Vec::new();
        for (start, field) in found.into_iter().rev() {
            let after = rest.split_off(start).split_off(PLACEHOLDERS[field].len());
            ensure!(
                fields.is_empty() || !after.is_empty(),
                "--keys {pattern} needs something between its placeholders"
            );
            fields.insert(0, (field, after));
        }
        Ok(Self { prefix: rest, fields })
    }

    /// The pattern for `SCAN MATCH`.
    pub fn glob(&self) -> String {
        let texts = [&self.prefix].into_iter().chain(self.fields.iter().map(|(_, after)| after));
        let escaped = |text: &String| {
            ["\\", "?", "[", "]"]
                .iter()
                .fold(text.clone(), |text, it| text.replace(it, &format!("\\{it}")))
        };
        texts.map(escaped).collect::<Vec<_>>().join("*")
    }

    pub fn parts<'a>(&self, key: &'a str) -> Result<Parts<'a>> {
        const MISMATCH: &str = "the key does not fit --keys";
        let (mut parts, mut rest) = ([""; 3], key.strip_prefix(&self.prefix).context(MISMATCH)?);
        let ((last, suffix), earlier) = self.fields.split_last().context(MISMATCH)?;
        rest = rest.strip_suffix(suffix).context(MISMATCH)?;
        for (field, after) in earlier {
            (parts[*field], rest) = rest.split_once(after).context(MISMATCH)?;
            ensure!(
                !rest.contains(after),
                "the key splits at '{after}' in more than one way; write the kind out in --keys and give --kind"
            );
        }
        parts[*last] = rest;
        let [kind, target, user] = parts;
        Ok(Parts { kind, target, user })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_split_as_the_pattern_says() {
        let cases = [
            ("like_users:*", false, "like_users:*:*", "like_users:post:007", ["post", "007", ""]),
            ("like_users:*", true, "like_users:*", "like_users:at://a:b", ["", "at://a:b", ""]),
            ("{{target}}/{kind}[1]", false, "{*}/*\\[1\\]", "{7}/post[1]", ["post", "7", ""]),
            ("u:{user}:likes", true, "u:*:likes", "u:ann:likes", ["", "", "ann"]),
        ];
        for (pattern, has_kind, glob, key, [kind, target, user]) in cases {
            let pattern = KeyPattern::new(pattern, has_kind).unwrap();
            assert_eq!(pattern.glob(), glob);
            assert_eq!(pattern.parts(key).unwrap(), Parts { kind, target, user });
        }
    }

    #[test]
    fn what_could_be_split_two_ways_is_refused() {
        assert!(KeyPattern::new("l:*", false).unwrap().parts("l:video:fav:7").is_err());
        for pattern in ["likes", "l:*:*", "l:{target}", "{kind}{target}", "{kind}:{user}:*"] {
            assert!(KeyPattern::new(pattern, false).is_err(), "{pattern}");
        }
    }
}
