"""Runs each example of docs/python.md as it stands."""

import gzip
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from rig import DEADLINE, vms

PAGE = (Path(__file__).parents[2] / "docs/python.md").read_text()

# Each with what the page says that it prints.
EXAMPLES = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", PAGE, re.DOTALL)

PROBLEM = {
    "prompt": "def double(n):\n",
    "canonical_solution": "    return 2 * n\n",
    "test": "def check(candidate):\n    assert candidate(4) == 8\n",
    "entry_point": "double",
}


def test_no_example_is_passed_over():
    assert len(EXAMPLES) == PAGE.count("```python") > 0


@pytest.mark.parametrize(("source", "printed"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_prints_what_the_page_says(source, printed, tmp_path):
    """Two problems of our own stand in for HumanEval's."""
    with gzip.open(tmp_path / "HumanEval.jsonl.gz", "wt") as file:
        file.writelines(json.dumps({**PROBLEM, "task_id": f"made-up/{n}"}) + "\n" for n in range(2))
    (tmp_path / "example.py").write_text(source)
    closed = dict.fromkeys(["https_proxy"] if "inspect_ai" in source else [], "http://127.0.0.1:1")
    ran = subprocess.run(
        [sys.executable, "example.py"],
        cwd=tmp_path,
        env={**os.environ, **closed},
        capture_output=True,
        text=True,
        timeout=2 * DEADLINE,
    )
    assert (ran.returncode, ran.stdout) == (0, printed.replace("164", "2")), ran.stderr
    assert vms() == []
