import codecs
import textwrap

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import BadInput
from orchestrator.cli import yaml_document
from orchestrator.cli.main import main
from orchestrator.cli.run import load_sweep
from orchestrator.driver.job import expand
from orchestrator.plan.options import Options, over
from tests.kit import job_of, words_of

TASK = """
def work(method: str = "a", lr: float = 0.1, n: int = 1, fused: bool = False, cap: int | None = 1,
         shape: tuple[int, int] = (1, 1), anything=None):
    return {"ms": 1.0}
"""
SWEEP = """\
# Größe
task: work.py:work
grid:
  method: [no, none, 3.10, "off"]
  lr: [1e-4]
  fused: no
baseline: {method: none}
minimize: ms
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "work.py").write_text(TASK)

    def load(text):
        (tmp_path / "s.yaml").write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return load_sweep(str(tmp_path / "s.yaml"))

    return load


def configs(sweep, *axes, **options):
    plan = expand(sweep, Options.checked(**options), "s")
    return [tuple(config[axis] for axis in axes) for config in plan.configs.values()]


@pytest.mark.parametrize(
    "saved",
    [
        SWEEP.encode(),
        codecs.BOM_UTF8 + SWEEP.replace("\n", "\r\n").encode(),
        SWEEP.encode("utf-16"),
        f"---\n{SWEEP}...\n".encode(),
        f"{SWEEP}---\n".encode(),
        SWEEP.replace("\n", " \t\n").rstrip().encode(),
    ],
)
def test_files_as_people_save_them(load, saved):
    expected = [(method, 1e-4, False) for method in ("no", "none", "3.10", "off")]
    assert configs(load(saved), "method", "lr", "fused") == expected


def test_values_take_their_types_from_the_task(load):
    text = """
        task: work:work
        zipped: {n: [1e3, 10_000], cap: [none, ~], shape: [[2, 3], [4, 5]], anything: [no, 1e-4]}
    """
    assert configs(load(text), "n", "cap", "shape", "anything") == [
        (1000, None, [2, 3], "no"),
        (10000, None, [4, 5], 1e-4),
    ]


def test_product_paired_and_excluded_axes(load):
    sweep = load("""
        task: work.py:work
        grid:
          - &plain {method: a, fused: [no]}
          - {<<: *plain, method: b}
        zipped:
          n: [1, 2, 3]
          cap: [10, 20, 30]
        exclude:
          - {method: b, n: [1, 3]}
          - cap: 10
    """)
    assert configs(sweep, "method", "n", "cap") == [("a", 2, 20), ("a", 3, 30), ("b", 2, 20)]
    assert configs(sweep, "method", "n", overrides={"method": ["b"]}) == [("b", 2)]


def test_a_study_keeps_what_the_file_does_not_change(load):
    sweep = load("task: kv\ngrid: {method: [none, knorm], batch_size: 2}\nminimize: total_time_ms")
    assert configs(sweep, "method", "batch_size") == [("none", 2), ("knorm", 2)]
    assert (sweep.baseline, sweep.maximize, sweep.needs_gpu) == ({"method": "none"}, None, True)
    sweep = load("task: kv\nexclude: {batch_size: [8, 32, 64, 128]}\nbaseline:\nneeds_gpu: no")
    assert (set(configs(sweep, "batch_size")), sweep.baseline, sweep.needs_gpu) == ({(1,)}, None, False)


def test_a_command_gets_values_as_they_were_written(load):
    sweep = load("""
        command: >
          python bench.py --lr {lr}
            --tp {tp}
        gpus: {tp}
        grid: {lr: [1e-4, 3.10, no], tp: 2}
    """)
    job = job_of(sweep)
    assert [words[3] for words in words_of(job)] == ["1e-4", "3.10", "no"]
    assert (job.plan.question.objective.metric, {one.resources.gpus for one in job.needs.values()}) == (
        "wall_s",
        {2},
    )


def test_flags_win_over_limits(load):
    limits = load("task: work.py:work\nlimits: {timeout: 1e2, repeats: 5}").origin.limits
    assert over(limits, {"timeout": 7}) == {"timeout": 7, "repeats": 5}
    assert over(limits, {"budget": 60}) == {"timeout": 100, "budget": 60}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid:\n  n: [1]\n  n: [2]", "line 4: the key 'n' is on line 3 already"),
        ("grid: {n: 1}\nminimise: ms", "line 3: unknown key 'minimise'; the nearest is 'minimize'"),
        ("limits:\n  timout: 3", "line 3: unknown key 'timout'; the nearest is 'timeout'"),
        (
            "limits:\n  repeats: 3\n  timeout: 5 min",
            "line 4: --timeout 5 min: Input should be a valid number",
        ),
        ("grid:\n  metod: [a]", "line 3: unknown axis 'metod'; the nearest is 'method'"),
        ("grid:\n  n:\n    - 1\n    - many", "line 5: the axis 'n' cannot be 'many'"),
        ("grid:\n  method: a, b", "line 3: write method: [a, b]"),
        ("grid:\n  method: [\u201ca\u201d]", "line 3: \u201ca\u201d has typographic quotes"),
        ("grid:\n  method:", "line 3: a value of 'method' is missing"),
        ("grid:\n  n: []", "line 3: the axis 'n' has no values"),
        ("grid:\n\tn: [1]", "indent with spaces"),
        ("grid:\n  n:[1]", "line 2: grid takes lines of `name: value`"),
        ("zipped:\n  n: [1, 2]\n  cap: [1]", "line 2: zipped() needs axes of one length"),
        ("grid: {n: 1}\nzipped: {n: [1]}", "line 3: both sides"),
        ("grid: {n: 1}\nexclude: {cap: 1}", "line 3: exclude works on the axes of the grid"),
        ("command: ls", "line 2: give either task or command"),
        ("gpus: 2", "line 2: gpus is for a command"),
        ("show: !!python/object/apply:os.getcwd []", "line 2: the tag"),
        ("show: &a [*a]", "line 2: *a names no anchor"),
        ("---\ntask: kv", "line 3: a second document"),
    ],
)
def test_a_mistake_names_its_line(load, text, message):
    with pytest.raises(BadInput, match=r"s\.yaml, line") as refused:
        configs(load(f"task: work.py:work\n{text}"))
    assert message in str(refused.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 2**21, "limit of 1 MiB"),
        ("grid: " + "[" * 500_000, "limit of 20 levels"),
        ("- &a0 [x]\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(5000)), "limit of 20 levels"),
        ("- &a0 [x]\n" + "".join(f"- &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(15)), "100,000 values"),
        ("", "empty"),
        ("grid: {n: 1}", "needs `task:` or `command:`"),
        ("task: work.py:wrok", "the nearest is 'work'"),
        ("task: absent.py:work", "there is no file"),
        ("task: absent:work", "No module named 'absent'"),
        (b"task: \xe9", "not UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_is_no_sweep_is_refused(load, text, message):
    with pytest.raises(BadInput, match=message):
        load(text)


def test_a_grid_past_the_limit_is_refused_unexpanded(load, tmp_path, capsys):
    values = list(range(1000))
    load(f"task: work.py:work\ngrid: {{n: &many {values}, cap: *many, lr: *many, method: *many}}")
    assert main(["run", str(tmp_path / "s.yaml")]) == 2
    assert "1,000,000,000,000 configs" in capsys.readouterr().err


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.text("abc xyz:#'-"),
        lambda inner: (
            st.lists(inner, max_size=3) | st.dictionaries(st.text("abc", min_size=1), inner, max_size=3)
        ),
        max_leaves=10,
    ),
    st.booleans(),
)
def test_it_reads_what_a_yaml_library_writes(value, flow):
    (document,) = yaml_document.Reader(yaml.safe_dump([value], default_flow_style=flow)).documents()
    assert document.plain() == [value]
