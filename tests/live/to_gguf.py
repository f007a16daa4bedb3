"""Download a Llama-shaped model from Hugging Face and write it as GGUF: `python to_gguf.py NAME FOLDER OUT`.

llama.cpp's own converter needs PyTorch, which is larger than the model.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download


def add_metadata(writer, config, tokenizer):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    vocabulary, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
    kinds = [gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in range(len(vocabulary))]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types(kinds)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def add_tensors(writer, config, weights):
    raw = np.memmap(weights, np.uint8, "r")
    start = 8 + int(raw[:8].view("<u8")[0])
    index = json.loads(bytes(raw[8:start]))
    index.pop("__metadata__", None)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, entry in index.items():
        tensor = raw[start:][slice(*entry["data_offsets"])].view("<u2").reshape(entry["shape"])
        if heads := rotary.get(name.split(".")[-2]):  # llama.cpp interleaves the two halves of each head
            tensor = tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        target = names.get_name(name, try_suffixes=(".weight",))
        if tensor.ndim == 1:
            writer.add_tensor(target, (tensor.astype("<u4") << 16).view("<f4"))
        else:
            writer.add_tensor(target, tensor, raw_dtype=gguf.GGMLQuantizationType.BF16)


def main(name, directory, output_path):
    files = ("config.json", "tokenizer.json", "model.safetensors")
    config, tokenizer, weights = (Path(hf_hub_download(name, file, local_dir=directory)) for file in files)
    config = json.loads(config.read_text())
    writer = gguf.GGUFWriter(output_path, "llama")
    add_metadata(writer, config, json.loads(tokenizer.read_text()))
    add_tensors(writer, config, weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
