"""The device_map of `gxcl plan --emit transformers`, in transformers. The CPU and the disk stand in for two GPUs."""

import json
import subprocess
import sys

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

TEXT = {"num_hidden_layers": 4, "hidden_size": 32, "intermediate_size": 64, "vocab_size": 99}
TEXT |= {"num_attention_heads": 4, "num_key_value_heads": 2}
VISION = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
MODELS = {
    "llama": ("LlamaForCausalLM", TEXT),
    "tied": ("Qwen3ForCausalLM", TEXT | {"tie_word_embeddings": True}),
    "base_names": ("GPT2LMHeadModel", {"n_layer": 4, "n_embd": 32, "n_head": 4, "vocab_size": 99}),
    "encoder": ("T5ForConditionalGeneration", {"num_layers": 4, "d_model": 32, "d_ff": 64, "vocab_size": 99}),
    "towers": ("Gemma3ForConditionalGeneration", {"text_config": TEXT, "vision_config": VISION}),
}


def drop_base_name(path):
    """The oldest checkpoints, such as GPT-2's, lack the name of the base model."""
    tensors = {name.removeprefix("transformer."): tensor for name, tensor in load_file(path).items()}
    save_file(tensors, path, metadata={"format": "pt"})


@pytest.mark.parametrize("name", MODELS)
def test_the_model_loads_and_gives_the_same_logits(name, tmp_path):
    class_name, settings = MODELS[name]
    model_class = getattr(transformers, class_name)
    original = model_class(model_class.config_class(**settings)).eval()
    original.save_pretrained(tmp_path)
    if name == "base_names":
        drop_base_name(tmp_path / "model.safetensors")

    command = [sys.executable, "-m", "gxcl", "plan", tmp_path, "--gpu", "1G,1G", "-c", "8", "--emit", "transformers"]
    emitted = json.loads(subprocess.check_output(command, timeout=60))
    assert set(emitted.values()) == {0, 1}
    for tensor_name in original.state_dict():
        assert any(f"{tensor_name}.".startswith(f"{module}.") for module in emitted), tensor_name

    device_map = {module: ["cpu", "disk"][gpu] for module, gpu in emitted.items()}
    loaded = model_class.from_pretrained(tmp_path, device_map=device_map, offload_folder=tmp_path / "offload")
    assert loaded.hf_device_map == device_map
    inputs = {"input_ids": torch.tensor([[5, 6, 7]])}
    if original.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = inputs["input_ids"]
    torch.testing.assert_close(loaded(**inputs).logits, original(**inputs).logits)
