"""The examples in the docs run as written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd

from jobs.cli import cli

CHECKOUT = Path(__file__).parents[1]


def test_the_walk_through(tmp_path):
    shutil.copytree(CHECKOUT / "docs/examples", tmp_path / "docs/examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (CHECKOUT / "docs/walk-through.md").read_text(), re.DOTALL)
    assert len(blocks) >= 4
    commands = [[*(["sh", "-e"] if language == "sh" else ["python"]), "-c", code] for language, code in blocks]
    outputs = [subprocess.check_output(command, cwd=tmp_path, env=environment, text=True) for command in commands]
    compared, ordinary, off_topic, evaluated, _, updated, *_ = outputs
    assert "Split by time on 'created'" in compared
    assert "drift" in off_topic
    assert "drift" not in ordinary
    assert "target of 0.9 held" in evaluated
    assert "'gift cards' (4)" in evaluated
    old, new = (pd.read_csv(CHECKOUT / f"docs/examples/{x}tickets.csv") for x in ("", "checked-"))
    added_count = len(set(new.subject + " " + new.body) - set(old.subject + " " + old.body))
    assert f"Rows added: {added_count}, removed: 0" in updated
    assert (pd.read_excel(tmp_path / "later.xlsx", engine="calamine")["reason"] == "out_of_distribution").sum() >= 20
    routed = pd.read_csv(tmp_path / "routed.csv")
    assert routed["ticket"].tolist() == pd.read_csv(tmp_path / "docs/examples/new-tickets.csv")["ticket"].tolist()
    assert routed["predicted"].tolist()[:3] == ["refunds", "login", "delivery"]
    assert routed["accepted"].mean() > 0.5


def test_every_option_is_documented():
    documented = set(re.findall(r"`(--[\w-]+)", (CHECKOUT / "docs/commands.md").read_text()))
    options = {
        name
        for command in cli.commands.values()
        for each in command.params
        if not getattr(each, "hidden", False)
        for name in each.secondary_opts or each.opts
    }
    assert {name for name in options if name.startswith("--")} - documented == set()


def test_help_imports_nothing_heavy():
    script = "import sys, jobs.cli; print({'numpy', 'pyarrow', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
