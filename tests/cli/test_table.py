"""A table that fits is laid out without rich's own, and must look the same."""

import io

from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from orchestrator.terminal.table import Column, print_table, wrapping

CELLS = st.lists(st.sampled_from(["", "1.5", "-2 ±3%", "slower", "表格", "[b]x[/b]"]), min_size=3, max_size=3)


def printed(action, width=1000):
    out = Console(file=io.StringIO(), width=width)
    action(out)
    return out.file.getvalue()


@given(st.lists(CELLS.filter(any), min_size=1, max_size=4))
def test_both_layouts_agree(table):
    columns = [Column(f"time_{index}", cells) for index, cells in enumerate(table)]
    by_rich = printed(lambda out: out.print(wrapping(columns, [one.title for one in columns], 1000)))
    assert printed(lambda out: print_table(out, columns)) == by_rich


def test_titles_break_at_underscores_where_there_is_no_room():
    columns = [Column("peak_memory_gb", ["1"]), Column("n", ["2"])]
    lines = printed(lambda out: print_table(out, columns), width=12).splitlines()
    assert lines == ["  peak   ", "memory   ", "    gb  n", "─────────", "     1  2"]


def test_a_broken_title_fills_its_lines_and_a_unit_does_not_widen_it():
    columns = [Column("capacity_per_s (requests/s)", ["3.265 [2.3, 4.5]"]), Column("per_run (MiB)", ["2"])]
    lines = printed(lambda out: print_table(out, columns), width=24).splitlines()
    assert lines[:3] == [" " * 20 + "per", "  capacity per s    run", "    (requests/s)  (MiB)"]
