"""Fetch a small Llama-shaped model and write it as GGUF: python -m tests.support.gguf_model OUT.gguf

llama.cpp's own converter needs torch. This model needs only its tensors renamed.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download_file(name):
    return Path(hf_hub_download(MODEL, name))


def read_tensors(path):
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            # bfloat16 is the top half of a float32.
            upper_bits = np.frombuffer(data[start + begin : start + end], np.uint16)
            yield name, (upper_bits.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def convert_model(output_path):
    config, tokenizer, tokenizer_config = (
        json.loads(download_file(f"{name}.json").read_bytes()) for name in ("config", "tokenizer", "tokenizer_config")
    )
    partial_path = output_path.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial_path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary = tokenizer["model"]["vocab"]
    special_tokens = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special_tokens else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer_config["chat_template"])

    tensor_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_counts = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in read_tensors(download_file("model.safetensors")):
        if head_count := head_counts.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring dimensions, where this model rotates the two halves of a head.
            tensor = tensor.reshape(head_count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        stored_tensor = tensor.astype(np.float16) if tensor.ndim > 1 else tensor
        writer.add_tensor(tensor_names.get_name(name, try_suffixes=(".weight",)), stored_tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial_path.rename(output_path)


if __name__ == "__main__":
    convert_model(Path(sys.argv[1]))
