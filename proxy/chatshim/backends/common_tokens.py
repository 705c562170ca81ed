"""The special tokens of well-known models, for servers that cannot list their vocabulary."""

COMMON_TOKENS = frozenset(
    {"<s>", "</s>", "<unk>", "[INST]", "[/INST]", "<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>"}
    | {"<|begin_of_text|>", "<|end_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"}
    | {"<|startoftext|>", "<|endoftext|>", "<|im_start|>", "<|im_end|>", "<BOS_TOKEN>"}
    | {"<|system|>", "<|user|>", "<|assistant|>", "<|end|>", "<|observation|>", "<|turn>", "<turn|>"}
    | {"<|start|>", "<|message|>", "<|channel|>", "<|return|>", "<|call|>", "<|eom_id|>"}
    | {"[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CALLS]", "[TOOL_RESULTS]", "[/TOOL_RESULTS]"}
    | {"<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>", "<｜User｜>", "<｜Assistant｜>"}
)
