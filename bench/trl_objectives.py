"""TRL's side of bench.objectives: `python -m bench.trl_objectives dpo|grpo MODEL DATA OUT JSON_SETTINGS`."""

import json
import re
import sys
from typing import Any

import datasets
import peft
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer


def last_number(completions: list[Any], answer: list[int], **_: object) -> list[float]:
    numbers = [re.findall(r"\d+", completion[0]["content"]) for completion in completions]
    return [float(found[-1:] == [str(wanted)]) for found, wanted in zip(numbers, answer, strict=True)]


def main(objective: str, model: str, data: str, out: str, settings: str) -> None:
    given = json.loads(settings)
    common = {
        "model": model,
        "train_dataset": datasets.load_dataset(
            "json", data_files=data, split="train", cache_dir=f"{out}/cache"
        ),
        "peft_config": peft.LoraConfig(
            r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"
        ),
    }
    arguments = {"output_dir": out, "num_train_epochs": 1, "learning_rate": 1e-4, "use_cpu": True}
    arguments |= {"bf16": given["bf16"], "activation_checkpointing": False}
    trainer: Any
    if objective == "dpo":
        trainer = DPOTrainer(args=DPOConfig(per_device_train_batch_size=8, **arguments), **common)
    else:
        # Its batches count answers: 8 to each of 8 prompts, generated together.
        sizes = {"per_device_train_batch_size": 16, "gradient_accumulation_steps": 4}
        config = GRPOConfig(max_completion_length=given["answer_tokens"], **sizes, **arguments)
        trainer = GRPOTrainer(reward_funcs=last_number, args=config, **common)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main(*sys.argv[1:])
