"""The figures of docs/one-op.md are today's."""

import re

from graphs import ROOT


def test_the_page_has_the_cost_that_inspect_gives(moose, tmp_path):
    page = (ROOT / "docs/one-op.md").read_text()
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    (tmp_path / "graph.json").write_text(blocks["json"])
    printed = moose("inspect", "graph.json", "--shape", "x=100000", cwd=tmp_path).stdout
    assert blocks["text"] in printed
    steps = re.findall(r"\| ([\d,]+) \|$", page.split("## The steps")[1], re.MULTILINE)
    assert f"all    sends {sum(int(each.replace(',', '')) for each in steps)} bytes" in printed
