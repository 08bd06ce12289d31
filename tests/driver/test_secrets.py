"""No secret is stored or shown, and the trial still gets it."""

import shlex
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import BadInput, Load, Server, Sweep, grid, load
from orchestrator.cli.main import main
from orchestrator.driver.job import compile_sweep
from orchestrator.model.secrets import Secrets, secrets_in
from orchestrator.plan.options import Options
from orchestrator.store import schema
from orchestrator.store.schema import RunManifest
from tests.kit import command_sweep, job_of, on_a_slot

KEY, OTHER = "sk-first0123456789", "sk-other9876543210abc"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "form",
    [
        "serve --api-key {} --port 1",
        "serve --hf-token={}",
        "OPENAI_API_KEY='{}' serve",
        "curl -H 'Authorization: Bearer {}' host",
        '{{"api_key": "{}", "n": 1}}',
        "Namespace(api_key=['{}'], port=1)",
        "['--access-token', '{}']",
        "password: {}",
        "https://host/path?token={}&n=1",
        "git+https://{}@host/repo",
        "postgres://user:{}@host/db",
    ],
)
@given(st.from_regex(r"\A[a-z]{2}[A-Za-z0-9_-]{8,30}\Z"))
def test_a_secret_is_known_by_what_stands_before_it(form, value):
    assert value not in Secrets().mask_output(form.format(value))


@pytest.mark.parametrize(
    "text",
    [
        "--max-tokens 1234567890 --results-key benchmark_name --tokenizer meta/llama-3-8b",
        "--api-key short --token 123456789012 --key --another-flag",
        "eos_token='<|endoftext|>' sort_key=timestamp_ms --api-key-env OPENAI_API_KEY",
        "Unexpected token: identifier; KeyError: 'model_name'",
        "ssh://git@host/repo --api-key {key_axis} --token $HF_TOKEN --ssl-key /etc/passwd",
    ],
)
def test_what_only_looks_like_one_is_left(text):
    assert list(secrets_in(text)) == []


def stored(job):
    """All that a start writes of a job, and that Tune writes of its blocks."""
    calls = [job.call(*item) for item in job.plan.configs.items()]
    return schema.dump(RunManifest(plan=job.plan, recipes=job.recipe.by_digest())).decode() + repr(calls)


def with_key(folder, where, key):
    configs = {
        "flag": ("run --api-key " + key, grid()),
        "url": ("run {db}", grid(db=f"postgres://user:{key}@host/db")),
        "axis's name": ("run {api_key}", grid(api_key=key)),
        "axis behind a flag": ("run --hf-token {k}", grid(k=key)),
        "words of an axis": ("run {more...}", grid(more=f"--password {key}")),
    }
    if where in configs:
        return command_sweep(folder, *configs[where])
    return Sweep(Load(rate=1, body={"api_key": key}), grid(), server=Server("serve {trial__port}"))


@pytest.mark.parametrize(
    "where", ["flag", "url", "axis's name", "axis behind a flag", "words of an axis", "load"]
)
def test_nothing_that_is_stored_depends_on_the_secret(tmp_path, where):
    jobs = [job_of(with_key(tmp_path, where, key)) for key in (KEY, OTHER)]
    first, second = (stored(job).replace(str(job.plan.seed), "") for job in jobs)
    assert first == second and KEY not in first


def test_a_flag_that_may_be_a_setting_is_hidden_and_a_change_to_it_is_noticed(tmp_path):
    first = job_of(command_sweep(tmp_path, "run --key first_column"))
    earlier = RunManifest(plan=first.plan)
    same, other = (
        compile_sweep(command_sweep(tmp_path, f"run --key {value}"), Options(), earlier)
        for value in ("first_column", "second_column")
    )
    assert same.recipe == first.recipe != other.recipe and "column" not in stored(other)


def test_configs_that_differ_only_in_a_secret_keep_their_ids_in_any_order(tmp_path):
    def ids(keys, earlier=None):
        job = compile_sweep(command_sweep(tmp_path, "run {api_key}", grid(api_key=keys)), Options(), earlier)
        return job.plan, dict(zip(keys, job.plan.configs, strict=True))

    plan, before = ids([KEY, OTHER])
    _, after = ids(["sk-third-0000000000", OTHER, KEY], RunManifest(plan=plan))
    assert len(set(after.values())) == 3 and after.items() >= before.items()


def test_the_trial_gets_the_real_value_and_its_echo_is_masked(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", OTHER)
    (tmp_path / "echo.sh").write_text(
        'echo "$1" >> got; echo "got $1, and password=never-seen-before"; exit 1'
    )
    sweep = command_sweep(tmp_path, "sh echo.sh {db}", grid(db=[f"db://u:{KEY}@host", OTHER]))
    events = on_a_slot(sweep)
    assert (tmp_path / "got").read_text().split() == [f"db://u:{KEY}@host", OTHER]
    assert [event.trial.config["db"] for event in events] == [
        "db://[secret:1]@host",
        "[secret:SERVICE_TOKEN]",
    ]
    assert not any(text in repr(events) for text in (KEY, OTHER, "never-seen"))


def test_a_stored_plan_takes_its_secrets_from_the_file_or_the_environment_or_says_so(tmp_path, monkeypatch):
    def revealed(plan, keys):
        job = compile_sweep(
            command_sweep(tmp_path, "run {api_key}", grid(api_key=keys)), Options(), plan=plan
        )
        return job.settings.secrets.reveal([config["api_key"] for config in plan.configs.values()])

    monkeypatch.setenv("MY_TOKEN", OTHER)
    plan = job_of(command_sweep(tmp_path, "run {api_key}", grid(api_key=[KEY, OTHER]))).plan
    assert revealed(plan, [KEY]) == [KEY, OTHER]
    with pytest.raises(BadInput, match=r"does not store \[secret:1\]"):
        revealed(plan, ["sk-not-the-same-one"])
    shutil.rmtree(tmp_path / "cache")  # as on another machine
    assert revealed(plan, [KEY]) == [KEY, OTHER]
    monkeypatch.delenv("MY_TOKEN")
    with pytest.raises(BadInput, match=r"put it in \$MY_TOKEN"):
        revealed(plan, [KEY])


def test_a_refusal_shows_no_secret(capsys):
    assert (
        main(
            ["cmd", "run", "--git", "x", "--with", f"a b @ https://u:{KEY}@host", "--gpus", f"--token={KEY}"]
        )
        == 2
    )
    assert KEY not in capsys.readouterr().err


@pytest.mark.slow  # starts Ray
def test_a_whole_run_folder_holds_none_and_resumes_with_a_new_key(tmp_path, monkeypatch, capsys):
    (tmp_path / "b.sh").write_text('echo "$*" | tee "$1/copy"; echo \'{"ms": 1}\'')

    def sweep(key, repeats):
        line = f"sh b.sh {{trial__dir}} {{db}} --api-key {key}"
        arguments = ["cmd", line, f"db=pg://u:{OTHER}@a,pg://u:{OTHER}@b", "--repeats", repeats, "--out", "r"]
        monkeypatch.setattr("sys.argv", ["raysweep", *arguments])
        assert main(arguments) == 0, shlex.join(arguments)

    sweep(KEY, "1")
    sweep(KEY + "new", "2")
    assert load("r").trials.num_rows == 4
    everything = b"".join(file.read_bytes() for file in (tmp_path / "r").rglob("*") if file.is_file())
    everything += repr([capsys.readouterr(), load("r").trials.to_pylist(), load("r").rows()]).encode()
    assert KEY.encode() not in everything and OTHER.encode() not in everything
