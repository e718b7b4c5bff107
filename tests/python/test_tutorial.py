"""The tutorial, as it is written."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_the_tutorial_runs_and_prints_what_it_says(moose, tmp_path):
    page = ROOT / "docs/tutorial.md"
    command = [sys.executable, ROOT / "tests/python/snippets.py", page]
    path = f"{moose.path.parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    shown = re.findall(r"<!-- output -->\n```text\n(.*?)```", page.read_text(), re.DOTALL)
    assert len(shown) == 4
    assert [line for line in "".join(shown).splitlines() if line not in done.stdout] == []
