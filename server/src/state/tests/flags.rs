//! Findings and purges, in either order.

use plaudit_protocol::{Cursor, Id, Kind, Rule, Scope};

use super::moderation::{apply, like};
use super::shards;
use crate::state::State;
use crate::stored::*;

const POST: Kind<'_> = Kind(b"post");
const TARGET: Id<'_> = Id::Text(b"t");
const ANN: Id<'_> = Id::Text(b"ann");

/// The flags after `ops`. Ann's records, and the target's, take several slices to purge.
fn flags_after(ops: &[Op<'_>]) -> Vec<String> {
    let mut state = State::new(shards(1));
    let many =
        (0..400).map(Id::Number).flat_map(|id| [like(POST, id, ANN), like(POST, TARGET, id)]);
    let few = [
        like(POST, TARGET, ANN),
        like(POST, TARGET, Id::Text(b"bo")),
        like(Kind(b"clip"), TARGET, ANN),
    ];
    apply(&mut [&mut state], &Vec::from_iter(many.chain(few).map(Op::Vote)));
    apply(&mut [&mut state], ops);
    assert_eq!(state.jobs.len(), 0);
    let flags = state.flag_page(Cursor::Start, 9).1.into_iter().map(|flag| {
        let users = Vec::from_iter(flag.users.iter().map(Id::to_string));
        format!("{:?} {} {}", flag.finding.rule, flag.finding.target, users.join(","))
    });
    flags.collect()
}

#[test]
fn no_flag_names_a_purged_id_and_a_users_flag_outlives_its_target() {
    let flag = |rule, users| {
        let source = (rule == Rule::SourceUsers).then_some(Id::Number(1));
        let finding = Finding { rule, kind: POST, target: TARGET, source, users };
        Op::Control(Control::Flag { finding, only_open: false })
    };
    let findings = [
        flag(Rule::UserLikes, b"\x03ann"),
        flag(Rule::SourceUsers, b"\x03ann\x02bo"),
        flag(Rule::TargetLikes, b"\x03ann\x02bo"),
    ];
    for (scope, expected) in [
        (Scope::User(ANN), &["SourceUsers t bo", "TargetLikes t bo"][..]),
        (Scope::Target(POST, TARGET), &["UserLikes (purged) ann"]),
        (Scope::Kind(POST), &["UserLikes (purged) ann"]),
    ] {
        let job = [Control::Purge(scope), Control::Work].map(Op::Control);
        for position in 0..=job.len() {
            let ops = [&job[..position], &findings, &job[position..]].concat();
            assert_eq!(flags_after(&ops), expected, "{scope:?}, {position}");
        }
    }
}
