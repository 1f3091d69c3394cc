//! Files as people save them.

use super::{contents, import};
use crate::command_line::{failure, success};
use crate::harness::Server;

const CLEAN: &str = "kind,target,user,status,time\n\
    post,007,zoë,1,1700000000000\n\
    post,18446744073709551616,bo,0,1700000060000\n";

#[test]
fn every_spelling_of_a_file_gives_the_same_records() {
    let utf16 = "\u{feff}".encode_utf16().chain(CLEAN.encode_utf16()).flat_map(u16::to_le_bytes);
    let latin1 = CLEAN.chars().map(|letter| letter as u8);
    let quoted: String =
        CLEAN.lines().map(|it| format!("\"{}\"\n", it.replace(',', "\",\""))).collect();
    let rows = CLEAN.split_once('\n').unwrap().1;
    let texts = [
        ("", CLEAN.into()),
        ("", CLEAN.trim_end().into()),
        ("", format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"))),
        ("", CLEAN.replace('\n', "\r")),
        ("", CLEAN.replace(',', "\t")),
        ("", CLEAN.replace(',', ", ")),
        ("", format!("sep=;\n{}", CLEAN.replace(',', ";"))),
        ("", format!("Likes, by user\n,,,,\n\n{}", CLEAN.replace('\n', ",\n\n"))),
        ("", format!("{CLEAN}{CLEAN}")),
        ("", quoted),
        ("", format!("Target Type,TARGET_ID,userId,Liked,Update_Time\n{rows}")),
        ("", CLEAN.replace("000\n", "\n").replace(",1,", ",TRUE,").replace(",0,", ",false,")),
        ("", CLEAN.replace("1700000000000", "2023-11-14 22:13:20").replace(",1,", ",2,")),
        ("--time-zone +08:00", CLEAN.replace("1700000000000", "15/11/2023 06:13:20")),
        ("--target-types post=1", CLEAN.replace("post", "1")),
        ("--kind post", CLEAN.replace("post,", "").replace("kind,", "")),
        ("--columns user=who,time=when", format!("kind,target,Who,status,when\n{rows}")),
        ("--columns kind=1,target=2,user=3,status=4,time=5", rows.replace(',', "::")),
        ("", CLEAN.replace("1700000000000", "\"2023-11-14 22:13:20\"").replace(',', "::")),
        ("--separator §", CLEAN.replace(',', "§")),
        (
            "",
            r#"{"kind":"post","target":"007","user":"zoë","time":1700000000}

            {"liked":false,"kind":"post","target":"18446744073709551616","user":"bo","updated_at":"2023-11-14T22:14:20Z"}"#
                .into(),
        ),
    ];
    let files = texts.map(|(flags, text)| (flags, text.into_bytes()));
    let encoded = [("", utf16.collect()), ("--encoding windows-1252", latin1.collect())];
    for (flags, file) in files.into_iter().chain(encoded) {
        let server = Server::start("");
        success(import(&server, flags, &file));
        let expected = [
            "record,post,007,zoë,1,1700000000000,1700000000000",
            "record,post,18446744073709551616,bo,0,1700000060000,1700000060000",
        ];
        assert_eq!(contents(&server), expected, "{}", String::from_utf8_lossy(&file));
    }
}

#[test]
fn a_bad_row_is_named_with_its_cause_and_the_others_load() {
    let server = Server::start("");
    server.ask("BUMP shares 1");
    let bad: [(&[u8], &str); 14] = [
        (b"post,1.23E+17,ann,1,0", "target '1.23E+17' looks like a number that a spreadsheet"),
        (b"post,1,42.0,1,0", "--exact-ids"),
        (b"post,1, ann,1,0", "--trim"),
        (b"post,1,zo\xeb,1,0", "--encoding"),
        (b"post,1,,1,0", "the user is missing"),
        (b"post,1,\"a\nb\",1,0", "control characters"),
        (b"my post,1,ann,1,0", "kind 'my post' must be"),
        (b"post,1,ann,3,0", "status '3' must be"),
        (b"post,1,ann,1,01/02/2024", "--date-format dmy or mdy"),
        (b"post,1,ann,1,45293", "--time-unit"),
        (b"post,1,ann,1,", "--allow-empty-times"),
        (b"post,1,ann,1", "4 cells instead of 5"),
        (b"post,1,ann,1,2099-01-01", "the server refused it: ERR"),
        (b"shares,1,ann,1,0", "the server refused it: WRONGTYPE"),
    ];
    let (mut file, mut expected) = (b"kind,target,user,status,time\r\n".to_vec(), Vec::new());
    for (number, (row, cause)) in bad.into_iter().enumerate() {
        file.extend(format!("post,good,{number},1,0\r\n\r\n").bytes());
        expected.push((file.split(|&byte| byte == b'\n').count(), cause));
        file.extend(row.iter().chain(b"\r\n"));
    }
    let output = import(&server, "", &file);
    assert_eq!(output.stdout, b"read 28 rows: 14 loaded, 0 changed nothing, 14 bad\n");
    let messages = failure(output);
    for (line, cause) in expected {
        let names = |it: &str| it.contains(&format!("line {line}: ")) && it.contains(cause);
        assert!(messages.lines().any(names), "line {line}, {cause}:\n{messages}");
    }
    assert_eq!(server.ask("COUNTS post good 1").to_string(), "[14, 0]");
    assert!(failure(import(&server, "--max-bad-rows 1", &file)).contains("stopped early"));
}

#[test]
fn options_settle_what_is_ambiguous() {
    let server = Server::start("");
    let flags = "--kind k --exact-ids --time-unit s --date-format dmy --allow-empty-times";
    success(import(&server, flags, "target,user,time\n1,1.0,5\n2,'a,02/01/1970\n3,b,NULL\n"));
    success(import(&server, "--kind k --trim", "target,user,created_ms,updated_s\n4, c ,5,6\n"));
    let expected = [
        "record,k,1,'1.0,1,5000,5000",
        "record,k,2,''a,1,86400000,86400000",
        "record,k,3,b,1,0,0",
        "record,k,4,c,1,5,6000",
    ];
    assert_eq!(contents(&server), expected);
}

#[test]
fn a_file_that_cannot_be_understood_loads_nothing() {
    let server = Server::start("");
    let files = [
        ("", "\n", "it is empty"),
        ("", "post,1,ann\n", "--columns"),
        ("", "[\n {\"kind\":\"a\",\"target\":1,\"user\":1}\n]", "a JSON array"),
        ("", "target,user\n1,ann\n", "line 1: no column is the kind; give --kind"),
        ("--kind a", "target,user,user_id\n1,2,3\n", "both 'user' and 'user_id'"),
        ("--columns time=when", "kind,target,user\na,1,2\n", "no column is named 'when'"),
        ("--kind a", "kind,target,user\nb,1,2\n", "--kind contradicts"),
        ("--target-types a=1", "kind,target,user\n2,1,2\n", "names no kind for 2"),
        ("--kind a", "target,user,note\n1,2,\"x\n3,4,y\n", "line 2: a quote is never closed"),
        ("--kind a", "{\"target\":18446744073709551616,\"user\":1}", "must be a string"),
        ("--kind a", "{\"target\":1,\"user\":1,\"user\":2}", "both 'user' and 'user'"),
        ("--kind a", "\n{\"target\":1,\"user\":", "line 2: the line is not one JSON object"),
    ];
    for (flags, file, cause) in files {
        let message = failure(import(&server, flags, file));
        assert!(message.contains(cause), "{file}: {message}");
    }
    assert!(contents(&server).is_empty());
}

#[test]
fn a_kind_that_looks_mistyped_gets_one_warning() {
    let file = "kind,target,user\npost,1,a\nPost.,1,a\nclip,1,a\nPost.,2,a\n";
    let warnings = String::from_utf8(import(&Server::stopped(), "--dry-run", file).stderr).unwrap();
    assert!(warnings.contains(r#"line 3: the kinds "Post." and "post" look alike"#), "{warnings}");
    assert_eq!(warnings.matches("look alike").count(), 1);
}

#[test]
fn a_dry_run_checks_rows_without_a_server() {
    let server = Server::stopped();
    let summary = success(import(&server, "--dry-run", CLEAN));
    assert_eq!(summary, "read 2 rows: 2 good, 0 bad; nothing was loaded\n");
    let message = failure(import(&server, "--dry-run", format!("{CLEAN}post,1,a,1,2099-01-01")));
    assert!(message.contains("line 4: the time"), "{message}");
}

#[test]
fn what_the_server_has_is_kept_unless_a_row_is_newer() {
    let server = Server::start("");
    for write in ["UNLIKE k 1 a AT 20", "LIKE k 2 a AT 20", "UNLIKE k 3 a AT 20", "BUMP n 1"] {
        server.ask(write);
    }
    let file = "kind,target,user,status,time_ms\nk,1,a,1,10\nk,2,a,0,30\nk,4,a,1,30\n";
    let summary = success(import(&server, "--only-missing", file));
    assert_eq!(summary, "read 3 rows: 1 loaded, 2 changed nothing, 0 bad\n");
    assert!(success(import(&server, "", file)).contains(" 2 loaded"));
    assert!(success(import(&server, "", file)).contains(" 0 loaded"));
    success(import(&server, "", "kind,target,user\nk,3,a\nk,5,a\n"));
    success(import(&server, "", "kind,target,count\nn,1,50\nn,2,-9223372036854775808\n"));
    let expected = [
        "counter,n,1,,,,,1",
        "counter,n,2,,,,,-9223372036854775808",
        "record,k,1,a,0,10,20",
        "record,k,2,a,0,20,30",
        "record,k,3,a,0,20,20",
        "record,k,4,a,1,30,30",
        "record,k,5,a,1,0,0",
    ];
    assert_eq!(contents(&server), expected);
}

#[test]
fn no_message_shows_a_password() {
    let server = Server::start("");
    // A Plaudit server without a password is a peer that refuses all of these.
    for url in [
        "redis://a:secret@HOST",
        "redis://a:1#secret@HOST",
        "redis://a:secret",
        "x://a:secret@HOST",
    ] {
        let message =
            failure(server.tool(&format!("import {}", url.replace("HOST", &server.address))));
        assert!(!message.contains("secret"), "{message}");
    }
}
