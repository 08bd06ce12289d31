"""Finding and loading models."""

import hashlib
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest
import safetensors.torch
import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from tasks.common import model_files
from tasks.kv.models import shards, weights
from tasks.kv.models.source import locate


@pytest.fixture
def copy(tiny, tmp_path):
    return Path(shutil.copytree(tiny(), tmp_path / "model"))


@pytest.mark.parametrize(
    ("shape", "parameters"),
    [("llama-7b", 6_738_415_616), ("llava-1.5-7b", 7_063_427_072), ("mistral-7b", 7_248_023_552)],
)
def test_built_in_shapes_have_the_published_sizes(shape, parameters):
    assert weights.skeleton(locate(f"random:{shape}").config, torch.bfloat16).num_parameters() == parameters


@pytest.mark.parametrize("family", ["llama", "qwen2", "llava"])
def test_the_fast_loader_reads_what_transformers_reads(tiny, family, device, monkeypatch):
    monkeypatch.setattr(shards, "_PIECE_BYTES", 1000)
    auto = AutoModelForImageTextToText if family == "llava" else AutoModelForCausalLM
    expected = auto.from_pretrained(tiny(family), dtype=torch.bfloat16).to(device).state_dict()
    model = weights.build(locate(tiny(family)), torch.bfloat16, device)
    torch.testing.assert_close(model.state_dict(), expected, atol=0, rtol=0)
    assert len({x.untyped_storage().data_ptr() for x in model.parameters()}) == 1, "it took the slow way"


@pytest.mark.parametrize("layout", ["shards", "pickle"])
def test_other_layouts_load(copy, layout, device):
    model = AutoModelForCausalLM.from_pretrained(copy).to(device)
    (copy / "model.safetensors").unlink()
    if layout == "shards":
        model.save_pretrained(copy, max_shard_size="100KB")
    else:
        torch.save(model.state_dict(), copy / "pytorch_model.bin")
    loaded = weights.build(locate(str(copy)), torch.float32, device)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_a_missing_tensor_is_not_filled_with_noise(copy, device):
    state = safetensors.torch.load_file(copy / "model.safetensors")
    del state["model.layers.1.mlp.up_proj.weight"]
    safetensors.torch.save_file(state, copy / "model.safetensors")
    with pytest.raises(ValueError, match="lacks 1 tensors"):
        weights.build(locate(str(copy)), torch.float32, device)


def test_a_truncated_file_is_refused_before_any_trial(copy):
    file = copy / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(ValueError, match="cut short"):
        locate(str(copy))


def test_another_family_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(ValueError, match="of type gpt2"):
        locate(str(tmp_path))


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    """A local hub that serves the tiny model as `org/tiny`. Gives the list of its requests."""
    files, requests, commit = {x.name: x.read_bytes() for x in Path(tiny()).iterdir()}, [], "a" * 40
    listing = {"id": "org/tiny", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
    tree = [{"type": "file", "path": name, "size": len(data), "oid": commit} for name, data in files.items()]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.command, self.path))
            api = json.dumps(tree if "/tree/" in self.path else listing).encode()
            body = api if "/api/" in self.path else files.get(self.path.rpartition("/")[2], b"")
            self.send_response(200 if "org/tiny" in self.path else 404)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        here = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path, "token": False}
        download = huggingface_hub.snapshot_download
        monkeypatch.setattr(model_files, "snapshot_download", lambda *a, **k: download(*a, **k, **here))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        yield requests
        server.shutdown()


def test_parallel_trials_download_once_and_later_ones_ask_nothing(hub):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(locate, ["org/tiny"] * 4))
    assert {model.revision for model in found} == {"a" * 40}
    assert sum(verb == "GET" and path.endswith("model.safetensors") for verb, path in hub) == 1
    hub.clear()
    assert locate("org/tiny").tokenizer is not None
    assert hub == []


def test_random_weights_download_no_weights(hub):
    assert locate("random:org/tiny").random
    assert not any(path.endswith("safetensors") for _, path in hub)


def test_a_cache_without_the_tokenizer_is_completed(hub):
    (locate("org/tiny").folder / "tokenizer.json").unlink()
    assert locate("org/tiny").tokenizer is not None


def test_a_model_that_cannot_be_had_names_the_offline_shapes(hub):
    with pytest.raises(ValueError, match=r"cannot get model 'org/other'.*random:llama-7b"):
        locate("org/other")
