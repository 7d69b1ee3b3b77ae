"""TRL's side of bench.wikisql: `python -m bench.trl_peer MODEL DATA OUT JSON_SETTINGS` prints JSON last."""

import json
import sys

import datasets
import peft
from trl import SFTConfig, SFTTrainer


def main(model: str, data: str, out: str, settings: str) -> None:
    changes = json.loads(settings)
    rank = changes.pop("lora")
    trainer = SFTTrainer(
        model=model,
        train_dataset=datasets.load_dataset("json", data_files=data, split="train", cache_dir=f"{out}/cache"),
        peft_config=peft.LoraConfig(
            r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM"
        ),
        args=SFTConfig(output_dir=out, num_train_epochs=1, use_cpu=True, **changes),
    )
    result = trainer.train()
    trainer.save_model()
    summary = {
        "steps": result.global_step,
        "targets": sum(len(ids) - 1 for ids in trainer.train_dataset["input_ids"]),
        "loss": result.training_loss,
        "step_seconds": result.metrics["train_runtime"],
    }
    print(f"\n{json.dumps(summary)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
