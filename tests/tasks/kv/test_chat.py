"""The KV server's chat protocol, and its images."""

import base64
import io
import json
import threading
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
import torch
from PIL import Image, ImageDraw
from transformers import AutoModelForImageTextToText, AutoProcessor

from orchestrator import Load
from orchestrator.measure.recorder import recorder
from orchestrator.subjects.served.load.run import run_load
from orchestrator.subjects.served.target import Target, local_url
from orchestrator.trial.own import free_port
from tasks.kv.models.source import locate
from tasks.kv.prompts import synthetic
from tasks.kv.prompts.images import IMAGE
from tasks.kv.serving.api import Api
from tasks.kv.serving.chat import Chat, Message
from tasks.kv.serving.request import Refused
from tasks.kv.serving.server import build
from tasks.kv.serving.settings import parse
from tasks.kv.serving.text import Codec
from tests.tasks.kv.test_quality import TEXT_MODEL, VISION_MODEL


@contextmanager
def serving(model, flags=""):
    """Give the port of a server that runs in threads of this process."""
    with free_port() as port:
        parts = build(parse(f"--port {port} --model {model} --dtype fp32 --pool-gib 0.05 {flags}".split()))
        api, is_over = Api(parts.scheduler, parts.source, parts.most_tokens, parts.facts), threading.Event()

        def run():
            while not is_over.is_set():
                is_over.wait(0.005) if parts.scheduler.is_idle else parts.scheduler.advance(api.deliver)

        api.start(port)
        (thread := threading.Thread(target=run)).start()
        try:
            yield port
        finally:
            is_over.set()
            thread.join()


@pytest.fixture(scope="module")
def llava(tiny):
    with serving(tiny("llava"), "--method mean_pool --compression-factor 4") as port:
        yield port


def text(words):
    return {"type": "text", "text": words}


def image(picture, kind="PNG"):
    picture.save(file := io.BytesIO(), kind)
    return address(f"data:image/{kind.lower()};base64,{base64.b64encode(file.getvalue()).decode()}")


def address(url):
    return {"type": "image_url", "image_url": {"url": url}}


def ask(port, *parts, **fields):
    body = {"messages": [{"role": "user", "content": parts}]} | fields
    with urlopen(f"{local_url(port)}/v1/chat/completions", json.dumps(body).encode(), timeout=200) as reply:
        return reply.read() if fields.get("stream") else json.load(reply)


def ids_of(model, *parts):
    source = locate(model)
    return Chat(source, Codec(source)).ids([Message(role="user", content=list(parts))])


def test_images_among_text_get_the_answer_that_transformers_writes(llava, tiny):
    source, pictures = locate(tiny("llava")), [synthetic.picture(n, 50) for n in range(2)]
    encode, tile = source.tokenizer.encode, [511] * 16
    ids = torch.tensor([[*encode("The first"), *tile, *encode(" and then"), *tile]])
    pixels = source.image_processor(pictures, return_tensors="pt")["pixel_values"]
    model = AutoModelForImageTextToText.from_pretrained(tiny("llava"))
    written = model.generate(ids, pixel_values=pixels, max_new_tokens=12, do_sample=False, eos_token_id=None)
    expected = source.tokenizer.decode(written[0, ids.shape[1] :]).rstrip("\ufffd")

    parts = [text("The first"), image(pictures[0]), text(" and then"), image(pictures[1])]
    whole = ask(llava, *parts, max_completion_tokens=12, ignore_eos=True)
    assert whole["choices"][0]["message"] == {"role": "assistant", "content": expected}
    assert (whole["object"], whole["usage"]["prompt_tokens"]) == ("chat.completion", ids.shape[1])
    events = ask(llava, *parts, max_tokens=12, ignore_eos=True, stream=True).split(b"\n\n")[:-2]
    deltas = [json.loads(event.removeprefix(b"data: "))["choices"][0]["delta"] for event in events]
    assert "".join(delta["content"] for delta in deltas) == expected and deltas[0]["role"] == "assistant"
    parts[1], parts[3] = parts[3], parts[1]
    assert ask(llava, *parts, max_tokens=12, ignore_eos=True)["choices"] != whole["choices"]


def test_a_load_with_images_is_counted_and_compressed(llava, monkeypatch):
    monkeypatch.setattr(recorder, "series", type(recorder.series)())
    monkeypatch.setattr(recorder, "warnings", type(recorder.warnings)())
    keys = {"concurrency": 2, "requests": 8, "input_tokens": 100, "output_tokens": 3}
    load = Load(images={"count": 10, "width": 40, "height": 30}, server_metrics="/stats", **keys)
    row = run_load(load, Target(local_url(llava)), seed=0)
    assert row["failed_requests"] == 0 and row["mean_input_tokens"] == pytest.approx(100 + 160, abs=10)
    assert row["kept_share"] < 0.4


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([address("photos/cat.png")], "must be a data URL"),
        ([image(Image.new("RGB", (9, 9))), address("data:image/png;base64,AAAA")], "image 2 is damaged"),
        ([image(Image.new("RGB", (9, 9)), "BMP")], "none of JPEG, PNG"),
        ([image(Image.new("RGB", (1, 300)))], "as long as it is wide"),
        ([image(Image.new("RGB", (9, 9)))] * 130, "may have 2048 tokens"),
        ([{"type": "input_audio"}], "input_audio"),
    ],
)
def test_a_bad_part_is_refused_by_name(llava, parts, message):
    with pytest.raises(HTTPError) as refusal:
        ask(llava, *parts)
    assert refusal.value.code == 400 and message in json.load(refusal.value)["error"]["message"]


def test_mlp_takes_images_only_with_its_networks_for_them(tiny):
    parts = [image(synthetic.picture(0, 32))] * 9
    with serving(tiny("llava"), "--method mlp") as port, pytest.raises(HTTPError) as refusal:
        ask(port, *parts, max_tokens=2)
    assert "--num-images" in refusal.value.read().decode()
    with serving(tiny("llava"), "--method mlp --num-images 1") as port:
        assert ask(port, *parts, max_tokens=2, ignore_eos=True)["usage"]["completion_tokens"] == 2


def test_a_prompt_is_laid_out_by_the_models_template():
    picture, turn = address("unread"), {"role": "user", "content": "Hello."}
    expected = locate(f"random:{TEXT_MODEL}").tokenizer.apply_chat_template(
        [turn], add_generation_prompt=True
    )
    assert ids_of(f"random:{TEXT_MODEL}", text("Hello.")) == expected["input_ids"]
    assert ids_of("random:llava-1.5-7b", picture, text("two words"))[:-2] == [IMAGE] * 576
    with pytest.raises(Refused, match="takes no images"):
        ids_of("random:llama-7b", picture)
    with pytest.raises(Refused, match="1 images and 2 of the model's image tokens"):
        ids_of(f"random:{VISION_MODEL}", picture, text("What is an <image>?"))


@pytest.mark.slow  # loads the real model twice
def test_smolvlm_sees_the_image_as_it_does_in_transformers():
    picture, question = Image.new("RGB", (300, 200), "white"), "What colour is the circle?"
    ImageDraw.Draw(picture).ellipse((80, 30, 220, 170), fill="red")
    with serving(VISION_MODEL, "--max-batch 2") as port:
        answer = ask(port, image(picture), text(question), max_tokens=12)
    processor = AutoProcessor.from_pretrained(VISION_MODEL, use_fast=False, do_image_splitting=False)
    turn = {"role": "user", "content": [{"type": "image"}, text(question)]}
    prompt = processor.apply_chat_template([turn], add_generation_prompt=True)
    inputs = processor(text=prompt, images=[picture], return_tensors="pt")
    model = AutoModelForImageTextToText.from_pretrained(VISION_MODEL, dtype=torch.float32)
    written = model.generate(**inputs, max_new_tokens=12, do_sample=False)[0, inputs.input_ids.shape[1] :]
    said = answer["choices"][0]["message"]["content"]
    assert said == processor.decode(written, skip_special_tokens=True) and "red" in said.lower()
    assert answer["usage"]["prompt_tokens"] == inputs.input_ids.shape[1]
