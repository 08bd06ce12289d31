"""Train the `mlp` compressor by distillation: `python -m tasks.kv.train --help`.

The frozen model reads a passage twice: with the whole cache of what came before, and with the merged one.
The loss is the KL divergence between the two predictions.
"""

import argparse
import random
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from transformers import DynamicCache

from orchestrator import measure
from tasks.common.precision import is_ampere_or_later
from tasks.kv.methods.checkpoint import fresh_networks
from tasks.kv.methods.merge import MergePress
from tasks.kv.models.model import Model
from tasks.kv.models.source import locate
from tasks.kv.prompts.batch import Prompts
from tasks.kv.prompts.maker import PromptMaker
from tasks.kv.quality import divergence

Example = tuple[Prompts, Tensor]  # what is compressed, and the tokens that follow it


def distillation_losses(model: Model, presses: list[MergePress], example: Example) -> list[Tensor]:
    prompts, tail = example
    decoder = model.lm.model
    positions = torch.arange(prompts.tokens + tail.shape[1], device=tail.device)[None]

    def read_tail(layers: list[tuple[Tensor, Tensor]]) -> Tensor:
        cache = DynamicCache(
            [(keys.to(model.lm.dtype), values.to(model.lm.dtype)) for keys, values in layers]
        )
        return model.lm(tail, position_ids=positions[:, prompts.tokens :], past_key_values=cache).logits

    with torch.no_grad():
        cache = DynamicCache()
        model.forward(prompts, cache)
        full = [(layer.keys.float(), layer.values.float()) for layer in cache.layers]
        teacher = read_tail(full)
        angles = decoder.rotary_emb(full[0][0], positions[:, : prompts.tokens])
    context = {"position_embeddings": angles, "spans": prompts.spans}
    losses = []
    for press in presses:
        layers = zip(model.attentions, full, strict=True)
        merged = [
            press.compress(module, None, keys, values, None, context) for module, (keys, values) in layers
        ]
        losses.append(divergence(teacher, read_tail(merged)).mean())
    return losses


def train(options: Any) -> dict[str, float]:
    """Write the checkpoint, and return the held-out KL divergence of `mlp` and of `mean_pool`."""
    device = measure.device()
    source = locate(options.model)
    source.check_length(options.input_len, options.num_images, options.output_len)
    maker = PromptMaker(
        source, options.input_len + options.output_len, options.num_images, options.text, device
    )
    rows = maker.rows(sys.maxsize)
    if len(rows) < 2:
        raise ValueError(f"{options.text} is too short to hold any text out: it makes one passage")
    split = len(rows) - min(max(1, len(rows) // 10), 64)
    learn, held_out = rows[:split], rows[split:]

    def example(chosen: list[Any]) -> Example:
        whole = maker.assemble(chosen)
        cut = whole.tokens - options.output_len
        spans = (*whole.spans[:-1], whole.spans[-1]._replace(stop=cut))
        return replace(whole, ids=whole.ids[:, :cut], spans=spans), whole.ids[:, cut:]

    # Never float16, in which small gradients would vanish.
    model = Model(source, torch.bfloat16 if is_ampere_or_later(device) else torch.float32, device)
    torch.manual_seed(options.seed)
    networks = fresh_networks(source, ["text", "image"] if options.num_images else ["text"], options.factor)
    for name, parameter in networks.named_parameters():
        if ".out." in name:
            torch.nn.init.zeros_(parameter)  # start as mean pooling
    press = MergePress(options.factor, networks.to(device))
    optimizer = torch.optim.AdamW(networks.parameters(), options.learning_rate, betas=(0.9, 0.98))
    ramp = max(1, options.steps // 20)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda i: min((i + 1) / ramp, 1 - i / options.steps)
    )
    rng, recent = random.Random(options.seed), []
    for step in range(1, options.steps + 1):
        (loss,) = distillation_losses(model, [press], example(rng.choices(learn, k=options.batch_size)))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(networks.parameters(), 1.0, error_if_nonfinite=True)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        recent.append(loss.item())
        if step % 20 == 0:
            print(
                f"step {step}/{options.steps}: KL {sum(recent[-20:]) / 20:.4f}", file=sys.stderr, flush=True
            )

    state = {name: tensor.to("cpu", torch.bfloat16) for name, tensor in networks.state_dict().items()}
    safetensors.torch.save_file(state, options.out, metadata={"model": options.model})
    networks.load_state_dict(state)  # judge the rounded weights that were saved
    with torch.no_grad():
        presses = [press, MergePress(options.factor)]
        losses = torch.tensor([distillation_losses(model, presses, example([row])) for row in held_out])
    mlp, mean_pool = losses.mean(0).tolist()
    return {
        "mlp": mlp,
        "mean_pool": mean_pool,
        "passages": len(held_out),
        "wins": int((losses.diff() > 0).sum()),
    }


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m tasks.kv.train", description="Train the mlp KV compressor.")
    parser.add_argument("--model", required=True, help="a Hugging Face name or a folder")
    parser.add_argument("--text", required=True, help="a text, CSV or JSONL file; its last tenth is held out")
    parser.add_argument("--out", required=True, type=Path, help="the .safetensors file to write")
    for flag, default, least, meaning in (
        ("--factor", 5, 2, "tokens merged into one"),
        ("--steps", 400, 1, "optimiser steps"),
        ("--batch-size", 1, 1, "passages in each step"),
        ("--input-len", 128, 2, "text tokens compressed in each passage"),
        ("--output-len", 64, 1, "tokens after them, on which the loss is taken"),
        ("--num-images", 0, 0, "images in each passage; above 0, the image networks are trained too"),
        ("--seed", 0, 0, "for the initial weights and the order of passages"),
    ):
        parser.add_argument(
            flag, type=_at_least(least), default=default, help=f"{meaning} (default {default})"
        )
    parser.add_argument("--learning-rate", type=float, default=2e-3, help="at its peak (default 0.002)")
    options = parser.parse_args(arguments)
    if options.out.suffix != ".safetensors" or not options.out.parent.is_dir():
        parser.error(f"--out must be a .safetensors file in an existing folder, not {options.out}")
    if options.input_len <= options.factor:
        parser.error("--input-len must exceed --factor, or there is no group to merge")
    try:
        result = train(options)
    except ValueError as error:
        parser.error(str(error))
    print(
        f"held-out KL divergence: mlp {result['mlp']:.4f}, mean_pool {result['mean_pool']:.4f};"
        f" mlp is better on {result['wins']} of {result['passages']} passages. Wrote {options.out}"
    )
    return 0 if result["mlp"] < result["mean_pool"] else 1


def _at_least(least: int) -> Any:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return integer


if __name__ == "__main__":
    sys.exit(main())
