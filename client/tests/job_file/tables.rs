//! CSV and TSV.

use proptest::prelude::*;

use crate::{JOB, assert_refused, job, seeded, stdin};

#[test]
fn a_table_reads_the_same_however_it_was_exported() {
    for list in [
        "id,text\n007,\"a, b\"\n12345678901234567890,c\n",
        "id;text\n007;a, b\n12345678901234567890;c",
        "text\tid\na, b\t007\nc\t12345678901234567890",
        "sep=|\nid|text\n007|a, b\n12345678901234567890|c",
        "\"id\";\"text\"\n\"007\";\"a, b\"\n\"\";\"\"\n\"12345678901234567890\";\"c\"",
        " ID ,Text \n007,\"a, b\"\n12345678901234567890,c",
        "id, text\n007, \"a, b\"\n12345678901234567890, c",
        "id,text,,\n\n007,\"a, b\",,\n  \n12345678901234567890,c,,\n,,,\n,,,\n",
        "id,text\n007,\"a, b\",\n12345678901234567890,c,",
        "id,text\r\r\n007,\"a, b\"\r\r\n12345678901234567890,c\r\r\n",
        ",id,text\n0,007,\"a, b\"\n1,12345678901234567890,c",
        "Tasks, as of May\n\nid;text\n007;a, b\n12345678901234567890;c",
        "Tasks,,\nExported,today,\n,,\nid,text,\"a\nb\"\n007,\"a, b\",\n12345678901234567890,c,",
    ] {
        assert_eq!(
            stdin("{{id}}|{{text}}", list),
            ["007|a, b", "12345678901234567890|c"],
            "{list}"
        );
    }
}

#[test]
fn values_keep_their_text() {
    let list = "v\n  indented \n\"\"\n5\" disk\n\"say \"\"hi\"\"\"\n\"a\r\nb\"\nnull\na;b\nv\n";
    let expected = ["  indented ", "", "5\" disk", "say \"hi\"", "a\r\nb", "null", "a;b", "v"];
    assert_eq!(stdin("{{v}}", list), expected);
}

#[test]
fn a_table_that_could_give_other_tasks_is_refused() {
    let job = job("id = '{{v}}'");
    for (list, line, words) in [
        ("v;\"w\n1;a", 1, "never closed"),
        ("v,w\n1,\"open\n2,b\n3,c\n", 2, "never closed"),
        ("v,w\n1,\"open\n2,\"b\"\n", 2, "not closed until line 3"),
        ("v\tw\n1\t\"Hi\" she said", 2, "`she said` follows a closing quote"),
        ("v,w\n1,\"a\nb\"\n2", 4, "only 1 of the 2 columns"),
        ("v,w\n1,a, b", 2, "has 3 values"),
        ("v,w,\n1,a, b", 2, "has 3 values"),
        ("v,w,x\n1,a,\n2,a, b,", 3, "has 4 values"),
        ("v,w,x\n1,a, b,\n2,a,", 3, "the first row has another number"),
        ("v,w\n1,a\n\u{feff}v,w\n2,b", 3, "repeats the header"),
        ("v,v\n1,2", 1, "appears twice"),
        ("v  ,w\n1  ,a", 2, "may be padding"),
        ("Report\n\nv\n1", 3, "looks like the header"),
        ("V\nv;w\n1;a", 2, "looks like the header"),
        ("a,b\n1,2\nv,w\n3,4", 3, "looks like the header"),
    ] {
        assert_refused(&job, list, &format!("tasks, line {line}"), words);
    }
    assert_refused(JOB, "Report\nv;w\n1;a", "tasks, line 2", "looks like the header");
    assert_refused(JOB, "Report,\nv,w\n1,a", "tasks, line 2", "looks like the header");
}

#[test]
fn a_misspelt_column_is_looked_for_below_the_title() {
    let (job, list) = (job("id = '{{promt}}'"), "Report\nid;prompt\n1;a");
    assert_refused(job, list, "eval.toml, line 5", "`prompt`? The columns are id, prompt.");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_value_arrives_whole(
        values in prop::collection::vec("[ab,;\t\"\r\n é]{0,6}", 1..5),
        separator in "[,;\t]",
    ) {
        let mut list = format!("n{separator}a\n");
        for value in &values {
            let needs_quotes = value.contains(['"', '\r', '\n']) || value.contains(&separator);
            let quoted = format!("\"{}\"", value.replace('"', "\"\""));
            list += &format!("1{separator}{}\n", if needs_quotes { &quoted } else { value });
        }
        prop_assert_eq!(stdin("{{a}}", list), values);
    }
}
