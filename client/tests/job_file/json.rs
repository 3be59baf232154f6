//! JSON Lines and JSON arrays.

use crate::{assert_refused, job, stdin, stdin_from};

#[test]
fn values_keep_their_text() {
    for value in ["12345678901234567890123", "1.10", "-0", "1E400", "true", r#"[1.0,{"a":null}]"#] {
        let row = format!(r#"{{"v": {value} , "unused": null}}"#);
        assert_eq!(stdin("{{v}}", format!("[{row}]")), [value]);
        assert_eq!(stdin("{{v}}", row), [value]);
    }
    assert_eq!(stdin("{{v}}", r#"{"\u0076": "007\n\u00e9\u0000"}"#), ["007\né\0"]);
}

#[test]
fn layout_changes_nothing() {
    let compact = r#"{"v":["} \" ]\\",{"a b":1}]}"#;
    let indented = "{\r\n  \"v\": [\r\n    \"} \\\" ]\\\\\",\r\n    { \"a b\": 1 }\r\n  ]\r\n}";
    for list in [
        format!("{compact}\n{compact}\n"),
        format!("{compact}{indented}"),
        format!("[{compact},{compact}]"),
        format!(" [\n{indented} ,\n{indented}\n]\n"),
    ] {
        assert_eq!(stdin("{{v}}", &list), [r#"["} \" ]\\",{"a b":1}]"#; 2], "{list}");
    }
}

#[test]
fn a_whole_table_in_one_object_is_not_taken_for_one_task() {
    let refusal = |name, list| stdin_from(name, "{{v}}", list).unwrap_err();
    assert!(refusal("a", r#"{"v": {"0": "a", "1": "b"}}"#).contains("orient=\"records\""));
    assert!(refusal("a.json", r#"{"v": ["a", "b"]}"#).contains("one object"));
    assert_eq!(stdin_from("a.jsonl", "{{v}}", r#"{"v": [1]}"#).unwrap(), ["[1]"]);
    assert_eq!(stdin_from("a.json", "{{v}}", r#"[{"v": [1]}]"#).unwrap(), ["[1]"]);
}

#[test]
fn bad_json_is_refused_at_its_row() {
    let job = job("id = '{{v}}'");
    for (list, place, words) in [
        ("{\"v\":1}\n{\"v\":2}\n\n{\"v\":\"1\"}", "line 4", "the id `1` is already used on line 1"),
        ("[{\"v\":1},{\"v\":1}]", "row 2", "already used on row 1"),
        ("{\"v\":1}\r{\"V\":2}", "line 2", "no column `v`, which eval.toml, line 5 uses"),
        ("{\"v\":1}\r\n{\"v\":\"cut", "line 2", "ends before"),
        ("{\"v\":\"cut\n{\"v\":2}", "line 1", "ends before"),
        ("{\"v\":1\n{\"v\":2}", "line 1", "bad JSON on line 2"),
        ("{\"v\":null}", "line 1", "`v` is null"),
        ("{\"v\":1,\"v\":2}", "line 1", "appears twice"),
        ("{\"v\":1}\n{\"v\":2,\"v\":3}", "line 2", "appears twice"),
        ("{\"v\":\"\\ud800\"}", "line 1", "surrogate"),
        ("{\"v\":NaN}", "line 1", "at `NaN}`: expected value\nhelp: JSON has no NaN"),
        ("{'v':1}", "line 1", "Python"),
        ("{“v”:1}", "line 1", "curly quotes"),
        ("{\"v\":1]", "line 1", "bad JSON"),
        ("{\"v\":1},\n{\"v\":2}", "line 1", "comma outside"),
        ("{\"v\":1}\n// two", "line 2", "no comments"),
        ("[\n{\"v\":1},\n{\"v\":2}", "line 3", "ends before its array"),
        ("[\n{\"v\":1}\n{\"v\":2}]", "line 3", "without a comma"),
        ("[\n{\"v\":1},\n]", "line 3", "trailing comma"),
        ("[{\"v\":1}]\n[{\"v\":2}]", "line 2", "follows the array's end"),
        ("[\"a\", \"b\"]", "line 1", "not a JSON object"),
    ] {
        assert_refused(&job, list, &format!("tasks, {place}"), words);
    }
}
