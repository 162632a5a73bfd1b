"""Export small models of many transformer families, to see which patterns the rules miss.

Usage: python benchmarks/export_families.py OUT_DIR [NAME...]      (needs torch and transformers)

The weights are random and the sizes small, as only the shape of the graph matters here. Each
model lands in OUT_DIR/<name>/ as model.onnx with feeds_N.npz, which is what fusions.py reads.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers as tf

SMALL = {
    "vocab_size": 99,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
GROUPED = SMALL | {"num_key_value_heads": 2, "pad_token_id": 0}
GPT = {"vocab_size": 99, "n_embd": 64, "n_layer": 2, "n_head": 4}
BART = {"vocab_size": 99, "d_model": 64, "encoder_layers": 1, "decoder_layers": 1}
BART |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
T5 = {"vocab_size": 99, "d_model": 64, "d_kv": 8, "d_ff": 96, "num_layers": 2, "num_heads": 4}
PICTURE = SMALL | {"image_size": 32, "patch_size": 8}
NEO = {"vocab_size": 99, "hidden_size": 64, "num_layers": 2, "num_heads": 4}

# The kind of input, the model's type, and its configuration.
FAMILIES = {
    "llama": ("causal", "llama", GROUPED),
    "qwen3": ("causal", "qwen3", GROUPED | {"head_dim": 16}),
    "gemma": ("causal", "gemma", GROUPED | {"head_dim": 16, "num_key_value_heads": 1}),
    "phi": ("causal", "phi", SMALL),
    "gpt-neox": ("causal", "gpt_neox", SMALL),
    "gptj": ("causal", "gptj", GPT | {"rotary_dim": 8}),
    "gpt2": ("causal", "gpt2", GPT),
    "gpt-neo": ("causal", "gpt_neo", NEO | {"attention_types": [[["global", "local"], 1]]}),
    "opt": ("causal", "opt", SMALL | {"ffn_dim": 96, "word_embed_proj_dim": 64}),
    "cohere": ("causal", "cohere", GROUPED),
    "bloom": ("causal", "bloom", {"vocab_size": 99, "hidden_size": 64, "n_head": 4}),
    "roberta": ("text", "roberta", SMALL),
    "mpnet": ("text", "mpnet", SMALL),
    "modernbert": ("text", "modernbert", SMALL | {"pad_token_id": 0}),
    "bart": ("pair", "bart", BART),
    "flan-t5": ("pair", "t5", T5 | {"feed_forward_proj": "gated-gelu"}),
    "clip-text": ("text", "clip_text_model", SMALL),
    "clip-vision": ("image", "clip_vision_model", PICTURE),
    "dinov2": ("image", "dinov2", PICTURE),
    "swin": (
        "image",
        "swin",
        {"image_size": 32, "depths": [2], "num_heads": [3], "window_size": 4},
    ),
    "wav2vec2": ("sound", "wav2vec2", SMALL | {"conv_dim": [16] * 7}),
}
# By suffix: the exporter, the attention implementation and the element type.
STYLES = {
    "script": (False, "eager", torch.float32),
    "dynamo": (True, "sdpa", torch.float32),
    "script-sdpa": (False, "sdpa", torch.float32),
    "fp16": (True, "eager", torch.float16),
}


class Flat(torch.nn.Module):
    """Takes tensors by position, and gives the hidden state and any cache as a flat tuple."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors):
        named = dict(zip(self.names, tensors, strict=True))
        past = [named.pop(name) for name in self.names if name.startswith("past")]
        if not past:
            return (self.model(**named).last_hidden_state,)
        cache = tf.DynamicCache()
        for keys, values in zip(past[::2], past[1::2], strict=True):
            cache.layers.append(tf.cache_utils.DynamicLayer())
            vars(cache.layers[-1]).update(keys=keys, values=values, device=keys.device)
            cache.layers[-1].is_initialized = True
        state = self.model(**named, past_key_values=cache, use_cache=True).last_hidden_state
        return (state, *(part for layer in cache.layers for part in (layer.keys, layer.values)))


def inputs_for(kind, model, batch, length):
    """Each input with its dynamic axes. The last row is padded."""
    if kind == "image":
        return {"pixel_values": (torch.randn(batch, 3, 32, 32).to(model.dtype), {0: "batch"})}
    if kind == "sound":
        sound = torch.randn(batch, 500 * length).to(model.dtype)
        return {"input_values": (sound, {0: "batch", 1: "samples"})}
    axes, past = {0: "batch", 1: "sequence"}, 3 * (kind == "causal")
    ids = torch.randint(3, 99, (batch, past + length))
    mask = torch.ones_like(ids)
    mask[-1, slice(past + 1) if past else slice(-2, None)] = 0
    named = {"input_ids": (ids[:, past:].clone(), axes)}
    named["attention_mask"] = mask, {0: "batch", 1: "total"} if past else axes
    if kind == "pair":
        named["decoder_input_ids"] = ids[:, 1:].clone(), {0: "batch", 1: "target"}
    for index, layer in enumerate(model(ids[:, :past]).past_key_values.layers if past else ()):
        for name, tensor in (("key", layer.keys), ("value", layer.values)):
            named[f"past.{index}.{name}"] = tensor.clone(), {0: "batch", 2: "past"}
    return named


def export(family, style, folder):
    kind, model_type, settings = FAMILIES[family]
    dynamo, attention, dtype = STYLES[style]
    config = tf.AutoConfig.for_model(model_type, **settings, use_cache=kind == "causal")
    try:
        model = tf.AutoModel.from_config(config, attn_implementation=attention)
    except ValueError:
        model = tf.AutoModel.from_config(config, attn_implementation="eager")
    for weight in model.parameters():
        weight += 0.05 * torch.randn_like(weight)  # or exporters drop the zero biases
    model = model.to(dtype).eval()
    examples = [inputs_for(kind, model, *sizes) for sizes in ((2, 5), (3, 7))]
    axes = {name: dynamic for name, (_, dynamic) in examples[0].items()}
    options = (
        {"dynamic_shapes": (tuple(axes.values()),), "verbose": False}
        if dynamo
        else {"dynamic_axes": axes}
    )
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        Flat(model, list(axes)).eval(),
        tuple(tensor for tensor, _ in examples[0].values()),
        str(folder / "model.onnx"),
        input_names=list(axes),
        opset_version=18 if dynamo else 17,
        dynamo=dynamo,
        external_data=False,
        **options,
    )
    for index, named in enumerate(examples):
        np.savez(folder / f"feeds_{index}.npz", **{k: v[0].numpy() for k, v in named.items()})


def main(out, *names):
    warnings.simplefilter("ignore")
    tf.logging.set_verbosity_error()
    every = {f"{family}-{style}": (family, style) for family in FAMILIES for style in STYLES}
    for name in names or every:
        torch.manual_seed(0)
        try:
            with torch.no_grad():
                export(*every[name], Path(out) / name)
        except Exception as error:  # one family that does not export must not lose the others
            print(f"{name}: {type(error).__name__}: {' '.join(str(error).split())[:200]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
