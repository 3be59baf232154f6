//! Line ends, encodings and gzip change nothing, and what is not a list is refused by name.

use proptest::prelude::*;

use crate::{JOB, assert_refused, gzip, job, read, seeded, stdin, stdin_from};

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let saves: [fn(&str) -> Vec<u8>; 10] = [
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}\n \t\n{text}\r\n\n").into(),
        |text| text.replace('\n', "\r").into(),
        |text| text.trim_end().into(),
        |text| utf16(&format!("\u{feff}{text}").replace('\n', "\r\n"), u16::to_le_bytes),
        |text| utf16(&format!("\u{feff}{text}"), u16::to_be_bytes),
        |text| gzip(utf16(text, u16::to_le_bytes)),
        |text| gzip(text),
        |text| [gzip(&text[..5]), gzip(""), gzip(&text[5..])].concat(),
    ];
    let job = job("stdin = '''\n#!/bin/sh\necho é {{v}}\n'''");
    // Long enough that a buffer ends inside a character.
    let long = "a🦀".repeat(30_000);
    let expected = ["#!/bin/sh\necho é é\né\n".to_owned(), format!("#!/bin/sh\necho é {long}\n")];
    for list in [
        format!("{{\"v\": \"é\\né\"}}\n{{\"v\": \"{long}\"}}\n"),
        format!("[\n{{\"v\": \"é\\né\"}},\n{{\n\"v\": \"{long}\"\n}}\n]\n"),
        format!("\"v\",w\n\"é\né\",1\n{long},2\n"),
    ] {
        for (number, save) in saves.iter().enumerate() {
            let tasks = read(save(&job), save(&list)).unwrap();
            assert!(tasks.iter().map(|(task, _)| &task.stdin).eq(&expected), "way {number}");
        }
    }
}

#[test]
fn a_gzip_cut_anywhere_is_an_error() {
    let whole = gzip("{\"v\": 1}\n{\"v\": 2}\n");
    for length in 2..whole.len() {
        assert_refused(JOB, &whole[..length], "tasks", "cut short");
    }
    let mut flipped = whole.clone();
    flipped[whole.len() - 6] ^= 1;
    assert_refused(JOB, flipped, "tasks", "damaged");
}

#[test]
fn content_decides_the_format_and_the_name_settles_a_doubt() {
    for (name, pattern, list, expected) in [
        ("a.csv", "{{v}}", "{\"v\": 1}", "1"),
        ("a.jsonl", "{{v}}", "v,w\n1,2", "1"),
        ("a.csv", "{{v}}", "w\tv\n2\t1,5", "1,5"),
        ("a.parquet", "{{v}}", "[{\"v\": 1}]", "1"),
        ("a.CSV", "{{v}}", "[w],v\n2,1", "1"),
        ("a.tsv.gz", "{{v}}", "v\n1,5", "1,5"),
        ("a", "{{PAR1}}", "PAR1,PAR2\n1,2", "1"),
    ] {
        assert_eq!(stdin_from(name, pattern, list), Ok(vec![expected.into()]), "{name}: {list}");
    }
    assert!(stdin_from("a.jsonl", "", "17\n18").unwrap_err().contains("`17` is not a JSON object"));
    assert_eq!(stdin("{{v}}", "\u{feff}{\"v\": 1}\n\u{feff}{\"v\": 2}"), ["1", "2"]);
}

#[test]
fn what_is_not_a_list_is_refused_by_name() {
    for (list, words) in [
        (&b"PK\x03\x04\x14\0"[..], "a spreadsheet (xlsx"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "xls spreadsheet"),
        (b"<!DOCTYPE html>\n<html>", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"```csv\nv\n1\n```", "code fence"),
        (b"\xff\xfe\0\0v\0\0\0", "UTF-32"),
        (b"\x80\x04\x95\0\0", "not text"),
        (&gzip(gzip("{}")), "gzipped twice"),
        (b"", "no tasks"),
        (b"[]", "no tasks"),
        (b"v,w\n,\n", "no tasks"),
        (&gzip("\n\n"), "no tasks"),
    ] {
        assert_refused(JOB, list, "tasks", words);
    }
    for list in [&b"{\"v\":1}\n{\"v\":\"caf\xe9\"}"[..], b"v,w\ncaf\xe9,1"] {
        assert_refused(JOB, list, "tasks, line 2", "Windows-1252");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_file_is_read_or_explained(
        list in prop::sample::select(&[
            "{\"v\": \"é\\\"\"}\n{\"v\": [1]}",
            "[{\"v\": \"é\"},\n{\"v\": {}}]",
            "Title\nv;w\n\"é\"\"\n\";1\r\né;é",
        ][..]),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8, bool)>(), 1..3),
    ) {
        let mut files = [job("id = '{{v}}é'\n[env]\nA = 1.5").into_bytes(), list.into()];
        for (at, byte, in_list) in damage {
            *at.get_mut(&mut files[usize::from(in_list)]) = byte;
        }
        if let Err(error) = read(&files[0], &files[1]) {
            prop_assert!(error.contains("\nhelp: "), "{}", error);
        }
    }
}
