"""Tables on the command line."""

import subprocess
import sys

from pricing_dagster.cli.shared import table


def test_text_is_set_left_and_figures_right():
    shown = table(
        ["Year", "Status", "claims"], [["2025", "open", "1,204"], ["all", "closed down", "7"]], text_columns=2
    )
    assert shown.splitlines() == [
        "Year  Status       claims",
        "2025  open          1,204",
        "all   closed down       7",
    ]


def test_wide_letters_keep_their_columns():
    assert table(["Zone", "n"], [["東京都", "1"], ["Kent", "2"]]).splitlines() == [
        "Zone    n",
        "東京都  1",
        "Kent    2",
    ]


def test_a_users_text_is_never_markup_or_a_control_code():
    shown = table(["[b]Level"], [["[red]a[/blue] :smile:"], ["b\x1b[2J\nc"]])
    assert shown.splitlines() == ["[b]Level", "[red]a[/blue] :smile:", "b?[2J c"]


def test_nothing_is_cut_wrapped_or_coloured_whatever_the_terminal(monkeypatch):
    for name, value in {"COLUMNS": "20", "TERM": "dumb", "FORCE_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)
    level = " ".join(["long"] * 200)
    assert table(["Level", "cost"], [[level, "1,234,567"]]).splitlines()[1:] == [f"{level}  1,234,567"]


def test_the_command_line_starts_without_rich():
    code = "import sys, pricing_dagster.cli.main; sys.exit('rich' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
