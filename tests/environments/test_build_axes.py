"""`--build` takes axes, and no revision is measured through the user's own checkout."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import BadInput
from orchestrator.cli.run import load_sweep
from orchestrator.plan.revisions import build_line
from tests.environments.kit import values
from tests.kit import job_of

SWEEP = "command: sh show.sh\nmetrics: {value: 'built (.*)'}\ngrid: {opt: [1, 2.50, a b]}"


def test_each_value_gets_a_build_of_its_own_though_the_command_lacks_the_axis(repo):
    repo.commit("One", {"s.yaml": SWEEP, "show.sh": "cat built"})
    assert values("s.yaml", git="HEAD", build="echo built O{opt} > built") == ["O1", "O2.50", "Oa b"]


@pytest.mark.parametrize("line", ["printf %s {v}", "printf %s '{v}'", 'printf %s "{v}"'])
@given(st.text("a $`'\"\\;*{}\n", max_size=8))
def test_a_value_reaches_the_build_as_text(line, value):
    assert subprocess.check_output(["sh", "-c", build_line(line, {"v": value})], text=True) == value


def test_a_build_takes_several_words_and_switches():
    line = build_line("cc {flags...} {lto?-flto} ${CC} {{x}}", {"flags": "-O2 '-DA=a b'", "lto": "off"})
    assert line == "cc -O2 '-DA=a b'  ${CC} {x}"


def test_code_in_the_users_checkout_is_refused_by_its_whole_path_and_data_is_not(repo, tmp_path):
    repo.commit("One", {"bench.sh": "true"})
    repo.write({"data.bin": "1"})
    root = repo.git("rev-parse", "--show-toplevel")

    def compiled(line, **options):
        repo.write({"s.yaml": f"command: {line}"})
        return job_of(load_sweep("s.yaml"), git="HEAD", **options)

    for line in (f"sh {root}/bench.sh", f"PYTHONPATH={root} sh bench.sh"):
        with pytest.raises(BadInput, match="your own checkout's at every revision"):
            compiled(line)
    compiled(f"sh {root}/bench.sh", fixed=["bench.sh"])
    assert "the file data.bin" in str(compiled(f"sh bench.sh {root}/data.bin").recipe.configs)
