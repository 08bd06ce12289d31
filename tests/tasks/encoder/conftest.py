import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, PreTrainedTokenizerFast

TINY = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_hidden_layers": 2}


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the `model` value for a small model of any family, with one token for each word "w0" to "w89"."""

    def make(family="modernbert", **settings):
        folder = tmp_path_factory.mktemp(family)
        special = {
            "pad_token_id": 1,
            "bos_token_id": 0,
            "eos_token_id": 2,
            "cls_token_id": 0,
            "sep_token_id": 2,
        }
        AutoConfig.for_model(family, **TINY | special | {"vocab_size": 100} | settings).save_pretrained(
            folder
        )
        words = Tokenizer(models.WordLevel({"?": 3} | {f"w{n}": n + 10 for n in range(90)}, unk_token="?"))
        words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
        return f"random:{folder}"

    return make


@pytest.fixture
def texts_of(tmp_path):
    """Gives a file of texts with these numbers of tokens."""

    def write(*lengths):
        path = tmp_path / "texts.txt"
        lines = (" ".join(f"w{(row + n) % 90}" for n in range(length)) for row, length in enumerate(lengths))
        path.write_text("\n".join(lines))
        return str(path)

    return write


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
