//! How a row's values get into a task.

use proptest::prelude::*;
use serde_json::json;

use crate::{JOB, assert_refused, job, read, seeded, stdin};

#[test]
fn braces_can_be_literal_and_values_are_never_expanded() {
    for (pattern, expected) in [
        ("{{a}}", "{{b}}"),
        ("{{{{b}}", "{{b}}"),
        ("{{{b}}}", "{B}"),
        ("{{{{{{b}}}}", "{{B}}"),
        ("{ {b} }}", "{ {b} }}"),
        ("{{two words}}", "2"),
    ] {
        assert_eq!(stdin(pattern, r#"{"a": "{{b}}", "b": "B", "two words": 2}"#), [expected]);
    }
}

#[test]
fn a_column_named_index_wins_but_does_not_change_the_default_id() {
    let list = "{\"index\": 7}\n\n{\"index\": 7}";
    assert_eq!(stdin("{{index}}", list), ["7", "7"]);
    assert_eq!(stdin("{{index}}", "{}\n\n{}"), ["0", "1"]);
    assert_eq!(read(JOB, list).unwrap()[1].0.id, "1");

    let job = job("stdin = '{{index}}'");
    assert_refused(&job, "{}\n{\"index\": 7}", "tasks, line 2", "ambiguous");
    assert_refused(&job, "{\"index\": 7}\n{}", "tasks, line 2", "no column `index`");
}

#[test]
fn a_misspelt_column_gets_a_suggestion() {
    assert_eq!(
        read(job("stdin = '{{promt}}'"), r#"{"task_id": 1, "prompt": 2, "test": 3}"#).unwrap_err(),
        "eval.toml, line 5: no column `promt` in tasks\n\
         help: did you mean `prompt`? The columns are task_id, prompt, test."
    );
}

#[test]
fn case_and_padding_matter_only_where_they_tell_columns_apart() {
    assert_eq!(stdin("{{v}} {{V}} {{index}}", r#"{" V ": 1, "Index": 7}"#), ["1 1 7"]);
    assert_eq!(stdin("{{n}} {{N}}", "N,n\n1,2"), ["2 1"]);
    assert_refused(job("id = '{{id}}'"), "ID,Id\n1,2", "tasks, line 1", "could be `ID` or `Id`");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_can_be_written_and_any_value_arrives_whole(text in "[{}a é]{0,12}", value: String) {
        let pattern = text.replace("{{", "{{{{") + "{{v}}";
        prop_assert_eq!(stdin(&pattern, json!({ "v": value }).to_string()), [text + &value]);
    }

}
