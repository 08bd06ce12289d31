"""The manual's examples, run in order, as a reader would."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.local_cluster import LocalCluster
from tests.kit import ROOT
from tests.manual import blocks_of, commands_of, exit_status, lines_of

README, MANUAL = ROOT / "README.md", sorted(ROOT.glob("docs/*/*.md"))
PAGES = [README, *MANUAL]
# .ci/run, tests/cluster, test_package.py and the studies' tests run these. The last needs a GPU's results.
ELSEWHERE = re.compile(
    r"(\./run )?(ray |pytest|pip |micromamba |python -m tasks\.|raysweep show runs/(encoder|offload|tune))"
)
# These need a GPU or many minutes, so they are only planned here. Their own tests run smaller grids.
STUDY = re.compile(
    r"(\./run sweeps/|(\./run )?raysweep run (kv|kv_long|kv_serving|encoder|offload|cinn|\S+ --tune)\b)"
)
CAPACITY = "llama-capacity.yaml"
ONE_REPEAT = re.compile(r"llama\.yaml|raysweep run kv --quick")  # each repeat takes up to a minute
MORE_REPEATS = "attention.py --max-repeats"  # on a busy machine the tutorial's six may leave it unclear
# How many examples a page runs, and some of what they print.
EXPECTED = {
    "README.md": (3, ["fails quality_kept>=0.9", "mode=cuda_graph is 4.0× faster"]),
    "offload-library.md": (3, ["overflows=0"]),
    "revisions.md": (4, ["slower than", "Split at punctuation"]),
    "tutorial.md": (8, ["how=fused is", "windowed at tokens=1024 would have won", "softmax", "fused 1024"]),
}


@pytest.fixture(scope="module")
def env():
    with LocalCluster() as cluster:
        cluster.head(gpus=0, cpus=2)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        yield os.environ | cluster.env | {"PATH": path, "RAYSWEEP_PADDLE_PYTHON": sys.executable}


def commands(page, block):
    """Yield the words of each command that is to run here, and its exit status."""
    in_manual = {line for other in MANUAL for line in commands_of(other)} if page == README else set()
    for line in lines_of(block):
        words = shlex.split(line, comments=True)
        if not words or ELSEWHERE.match(line) or {line, line.removeprefix("./run ")} & in_manual:
            continue
        if "llama.yaml" in line and not shutil.which("llama-server"):
            pytest.skip("needs llama.cpp")
        if ONE_REPEAT.search(line):
            words += ["--repeats", "1"]
        if MORE_REPEATS in line:
            words += ["--max-repeats", "10"]
        words = words[1:] if words[0] == "./run" else words
        words = ["python", *words] if words[0].endswith(".py") else words
        is_long = bool(STUDY.match(line) and not ONE_REPEAT.search(line)) or CAPACITY in line
        yield words + ["--dry-run"] * is_long, exit_status(line)


@pytest.mark.slow  # each example is a whole sweep in a new process
@pytest.mark.parametrize("page", list(filter(blocks_of, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, env, tmp_path):
    for name in ("examples", "sweeps"):
        shutil.copytree(ROOT / name, tmp_path / name)
    (tmp_path / "reviews.csv").write_text("text\n" + "Good.\n" * 1024)
    (tmp_path / "mlp.safetensors").touch()
    printed = []
    for number, (language, name, block) in enumerate(blocks_of(page)):
        wanted = []
        if name:
            (tmp_path / name).write_text(block)
        elif language == "python":
            (tmp_path / f"example{number}.py").write_text(block)
            wanted = [(["python", f"example{number}.py"], 0)]
        elif language == "sh":
            wanted = commands(page, block)
        for command, status in wanted:
            done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
            assert done.returncode == status, f"{shlex.join(command)}\n{done.stdout[-2000:]}{done.stderr}"
            printed.append(done.stdout)
    if page.name in EXPECTED:
        count, phrases = EXPECTED[page.name]
        assert len(printed) == count
        for phrase in phrases:
            assert phrase in " ".join("".join(printed).split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
