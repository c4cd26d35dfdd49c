"""Converts a Llama-architecture model with SmolLM's tokenizer from safetensors to GGUF, for llama.cpp."""

import json

import gguf
import numpy as np
from safetensors import deserialize

# The model's own template ignores tools. llama.cpp derives the syntax of a tool call from this one.
CHAT_TEMPLATE = """\
{%- if tools -%}
{{ '<|im_start|>system\\nTo call a tool, write JSON between <tool_call> and </tool_call>. The tools:\\n' }}
{{- tools | tojson }}{{ '<|im_end|>\\n' }}
{%- endif -%}
{%- for message in messages -%}
{%- if message.role == 'tool' -%}
{{ '<|im_start|>user\\nResult: ' + message.content }}
{%- else -%}
{{ '<|im_start|>' + message.role + '\\n' + (message.content or '') }}
{%- for call in message.tool_calls or [] -%}
{{ '<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' }}{{ call.function.arguments | tojson }}
{{- '}\\n</tool_call>' }}
{%- endfor -%}
{%- endif -%}
{{ '<|im_end|>\\n' }}
{%- endfor -%}
{%- if add_generation_prompt -%}{{ '<|im_start|>assistant\\n' }}{%- endif -%}
"""


def convert_model(directory, output_path):
    config = json.loads((directory / "config.json").read_bytes())
    writer = gguf.GGUFWriter(output_path, "llama")
    _add_hyperparameters(writer, config)
    _add_tokenizer(writer, json.loads((directory / "tokenizer.json").read_bytes()), config)
    _add_tensors(writer, (directory / "model.safetensors").read_bytes(), config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_hyperparameters(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_tokenizer(writer, tokenizer, config):
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    control_tokens = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if token in control_tokens else "NORMAL"] for token in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(CHAT_TEMPLATE)


def _add_tensors(writer, safetensors_bytes, config):
    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_counts = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in deserialize(safetensors_bytes):
        assert tensor["dtype"] == "BF16"  # the upper half of a float32
        weights = (np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16).view(np.float32)
        if head_count := head_counts.get(name.split(".")[-2]):
            # llama.cpp's rotary embedding pairs adjacent rows, where transformers pairs the two halves of a head.
            weights = weights.reshape(head_count, 2, -1, tensor["shape"][1]).swapaxes(1, 2)
        writer.add_tensor(name_map.get_name(name, try_suffixes=[".weight"]), weights.reshape(tensor["shape"]))
