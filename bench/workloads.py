"""The training steps whose speed is compared, and the arithmetic that each needs."""

from dataclasses import dataclass, replace

from bench.common import ROOT, Record, read_toml

BATCH = 4

SMOLLM2_135M = {
    "model_type": "llama",
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
LLAMA32_1B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}
QWEN3_06B = {
    "model_type": "qwen3",
    "vocab_size": 151936,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "tie_word_embeddings": True,
}
LLAMA_8B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": False,
}
QWEN35_08B = {
    "model_type": "qwen3_5_text",
    "vocab_size": 248320,
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 24,
    "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 6,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "attn_output_gate": True,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "tie_word_embeddings": True,
}
GEMMA3_1B = {
    "model_type": "gemma3_text",
    "vocab_size": 262144,
    "hidden_size": 1152,
    "intermediate_size": 6912,
    "num_hidden_layers": 26,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "head_dim": 256,
    "sliding_window": 512,
    "tie_word_embeddings": True,
}
LFM25_350M = {
    "model_type": "lfm2",
    "vocab_size": 65536,
    "hidden_size": 1024,
    "intermediate_size": 4608,
    "block_auto_adjust_ff_dim": False,
    "num_hidden_layers": 16,
    "layer_types": ["conv", "conv", "full_attention"] * 3 + ["conv", "full_attention"] * 3 + ["conv"],
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}


@dataclass(frozen=True)
class Workload:
    title: str
    config: Record
    lora: int = 0

    def cut_to(self, layers: int) -> "Workload":
        kinds = {"layer_types": self.layer_types[:layers]} if "layer_types" in self.config else {}
        return replace(self, config={**self.config, "num_hidden_layers": layers, **kinds})

    @property
    def layer_types(self) -> list[str]:
        return list(self.config.get("layer_types", ["full_attention"] * self.config["num_hidden_layers"]))

    @property
    def experts(self) -> int:
        return int(self.config.get("num_local_experts", 0))

    @property
    def query_width(self) -> int:
        heads = self.config["num_attention_heads"]
        return int(heads * self.config.get("head_dim", self.config["hidden_size"] // heads))

    def mixer_sizes(self, kind: str) -> list[int]:
        """The other side of each matrix of attention, or of what stands in its place."""
        config = self.config
        if kind == "conv":
            return [3 * config["hidden_size"], config["hidden_size"]]
        if kind == "linear_attention":
            keys = config["linear_num_key_heads"] * config["linear_key_head_dim"]
            heads = config["linear_num_value_heads"]
            values = heads * config["linear_value_head_dim"]
            return [2 * keys + values, values, heads, heads, values]
        keys = self.query_width * config["num_key_value_heads"] // config["num_attention_heads"]
        return [self.query_width * (2 if config.get("attn_output_gate") else 1), keys, keys, self.query_width]

    @property
    def linears(self) -> list[tuple[int, int]]:
        """The matrices of all blocks that a token passes through."""
        config = self.config
        feed_forward = [config["intermediate_size"]] * 3 * config.get("num_experts_per_tok", 1)
        sizes = (size for kind in self.layer_types for size in self.mixer_sizes(kind) + feed_forward)
        return [(config["hidden_size"], size) for size in sizes]

    @property
    def block_weights(self) -> int:
        """The active ones of all blocks."""
        routers = len(self.layer_types) * self.config["hidden_size"] * self.experts
        return int(sum(a * b for a, b in self.linears) + routers)

    @property
    def head_weights(self) -> int:
        return int(self.config["hidden_size"] * self.config["vocab_size"])

    def attention_per_token(self, length: int) -> float:
        """Multiply-adds of the forward pass. Recurrences do not count."""
        reach = min(length, self.config.get("sliding_window", length))
        return float(self.layer_types.count("full_attention") * 2 * self.query_width * (reach + 1) / 2)

    def operations_per_token(self, length: int) -> float:
        """6 for each active weight (4 if it is frozen), and causal attention. No recomputation counts."""
        adapters = self.lora * sum(a + b for a, b in self.linears)
        weights = self.block_weights + self.head_weights
        return float((4 if self.lora else 6) * weights + 6 * (adapters + self.attention_per_token(length)))


WORKLOADS = {
    "full": Workload("SmolLM2-135M, full", SMOLLM2_135M),
    "lora": Workload("SmolLM2-135M, LoRA 16", SMOLLM2_135M, lora=16),
    "moe": Workload("8 experts, top 2", read_toml(ROOT / "recipes" / "moe-small.toml")["config"]),
    "qwen3.5": Workload("Qwen3.5-0.8B, LoRA 16", QWEN35_08B, lora=16),
    "gemma3": Workload("gemma-3-1b, LoRA 16", GEMMA3_1B, lora=16),
    "lfm2.5": Workload("LFM2.5-350M, LoRA 16", LFM25_350M, lora=16),
}
