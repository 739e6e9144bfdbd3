"""Trains a small character-level GPT in fp8, shows its scales, and generates text.

This is a Transformer Engine script. To run it there, change the two imports of `tilewright` to
`transformer_engine.pytorch` and `transformer_engine.common.recipe`. With no GPU it runs on the
simulator, where `--steps 20 --hidden 64 --layers 1 --batch 2 --tokens 16` is a practical size.
"""

import argparse
from collections import OrderedDict

import tilewright.pytorch as te
import torch
from tilewright.recipe import DelayedScaling, Format
from torch import Tensor, nn

TEXT = "tiles of tiles make a matrix. " * 64
HEAD_SIZE, VOCABULARY = 64, 128


class Gpt(nn.Module):
    def __init__(self, hidden: int, layers: int, device: str) -> None:
        super().__init__()
        self.heads = hidden // HEAD_SIZE
        self.embedding = nn.Embedding(VOCABULARY, hidden, device=device)
        self.rope = te.RotaryPositionEmbedding(HEAD_SIZE)
        self.layers = nn.ModuleList(
            te.TransformerLayer(
                hidden,
                4 * hidden,
                self.heads,
                hidden_dropout=0.05,
                attention_dropout=0.0,
                layer_number=number + 1,
                attn_input_format="bshd",
                device=device,
            )
            for number in range(layers)
        )
        self.head = te.LayerNormLinear(hidden, VOCABULARY, bias=False, device=device)

    def forward(
        self, tokens: Tensor, cache: te.InferenceParams | None = None
    ) -> Tensor:
        x = self.embedding(tokens)
        if cache is None:
            angles = self.rope(tokens.shape[1])
            for layer in self.layers:
                x = te.checkpoint(layer, x, rotary_pos_emb=angles)
        else:
            angles = self.rope(cache.max_sequence_length)
            for layer in self.layers:
                x = layer(
                    x,
                    self_attn_mask_type="padding_causal",
                    rotary_pos_emb=angles,
                    inference_params=cache,
                )
        return self.head(x)


def train(model: Gpt, text: Tensor, steps: int, batch: int, tokens: int) -> None:
    recipe = DelayedScaling(fp8_format=Format.HYBRID, amax_history_len=16)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    for step in range(steps):
        starts = torch.randint(len(text) - tokens, (batch,)).tolist()
        windows = torch.stack([text[at : at + tokens + 1] for at in starts])
        with (
            torch.autocast(text.device.type, torch.bfloat16),
            te.fp8_autocast(enabled=True, fp8_recipe=recipe),
        ):
            logits = model(windows[:, :-1])
        targets = windows[:, 1:].flatten()
        loss = nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 10 == 0 or step == steps - 1:
            print(f"step {step}: loss {loss.item():.3f}")


@torch.no_grad()
def generate(model: Gpt, prompt: Tensor, count: int) -> list[int]:
    cache = te.InferenceParams(
        max_batch_size=1,
        max_sequence_length=-(-(len(prompt) + count) // 64) * 64,
        num_heads_kv=model.heads,
        head_dim_k=HEAD_SIZE,
        dtype=torch.bfloat16,
    )
    found, new = prompt.tolist(), prompt[None]
    for _ in range(count):
        cache.pre_step(OrderedDict({0: new.shape[1]}))
        with torch.autocast(prompt.device.type, torch.bfloat16):
            new = model(new, cache)[:, -1:].argmax(-1)
        found.append(new.item())
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = {"steps": 100, "hidden": 256, "layers": 2, "batch": 16, "tokens": 64}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if not te.is_fp8_available():
        parser.error("this GPU cannot run fp8")
    torch.manual_seed(0)
    model = Gpt(given.hidden, given.layers, device)
    text = torch.tensor(list(TEXT.encode()), device=device)
    train(model, text, given.steps, given.batch, given.tokens)

    forward = model.head.fp8_meta["scaling_fwd"]
    print(f"the head's scales of x and W: {forward.scale[:2].tolist()}")
    print(f"its last amaxes of x: {forward.amax_history[-3:, 0].tolist()}")
    print(bytes(generate(model.eval(), text[:13], 16)).decode())


if __name__ == "__main__":
    main()
