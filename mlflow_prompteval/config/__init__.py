"""Reading and validating users' files: text, JSON, YAML, prompts and eval.yaml."""

from .json_io import decode_json, parse_json
from .text_io import MAX_FILE_BYTES, decode_text, read_bytes, read_text
from .yaml_io import dump_yaml, parse_yaml, read_yaml
