"""Writes each reward's forecast down, and then trains on it with TRL's GRPO, with two seeds.

Run it with a Python that has trl and Rewardlab. It goes on where an earlier call left off.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import designs
import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed
from trl import GRPOConfig, GRPOTrainer

import rewardlab

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS, TEMPERATURE, GROUP, BATCH, STEPS, LEARNING_RATE = 20, 0.8, 8, 16, 20, 1e-5
SEEDS = (1, 2)


def sample(model, tokenizer, tasks, seed, path):
    """A group of replies to each task, as a file of attempts."""
    set_seed(seed)
    model = model.to(torch.bfloat16).eval()
    asked, lines = [task for task in tasks for _ in range(GROUP)], []
    for start in range(0, len(asked), 64):
        batch = asked[start : start + 64]
        prompts = tokenizer.apply_chat_template(
            [task["prompt"] for task in batch],
            add_generation_prompt=True,
            padding=True,
            return_tensors="pt",
            return_dict=True,
        )
        options = {"temperature": TEMPERATURE, "top_k": 0, "max_new_tokens": TOKENS}
        written = model.generate(**prompts, **options, do_sample=True, use_cache=True)
        replies = tokenizer.batch_decode(
            written[:, prompts["input_ids"].shape[1] :], skip_special_tokens=True
        )
        pairs = zip(batch, replies, strict=True)
        lines += [json.dumps({"task": task["task"], "completion": reply}) for task, reply in pairs]
    path.write_text("\n".join(lines) + "\n")


def train(environment, tokenizer, seed):
    def reward(completions, task, **_):
        """A reply that is cut off is graded as it stands, as it is in a file of attempts."""
        pairs = zip(task, completions, strict=True)
        attempts = [{"task": id_, "completion": reply[0]["content"]} for id_, reply in pairs]
        return [record["reward"] for record in environment.score(attempts)]

    with tempfile.TemporaryDirectory() as folder:
        settings = GRPOConfig(
            folder,
            seed=seed,
            max_steps=STEPS,
            learning_rate=LEARNING_RATE,
            lr_scheduler_type="constant",
            per_device_train_batch_size=BATCH,
            num_generations=GROUP,
            max_completion_length=TOKENS,
            temperature=TEMPERATURE,
            use_cpu=True,
            bf16=True,
            gradient_checkpointing=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        tasks = Dataset.from_list(environment.tasks)
        GRPOTrainer(model, reward, settings, tasks, processing_class=tokenizer).train()
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the forecasts and the replies")
    folder = parser.parse_args().folder
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    for name, (weights, _) in designs.REWARDS.items():
        designs.write_environment(folder / name, weights)
    with rewardlab.load(folder / "right answer") as environment:
        tasks = list(environment.tasks)
    # The change is measured from a second sample, so that it shares no noise with the forecast.
    for seed, name in ((100, "for-forecast.jsonl"), (101, "before.jsonl")):
        if not (folder / name).exists():
            model = AutoModelForCausalLM.from_pretrained(MODEL)
            sample(model, tokenizer, tasks, seed, folder / name)
    for name in designs.REWARDS:
        if not (path := folder / name / "forecast.json").exists():
            command = ["forecast", folder / name, folder / "for-forecast.jsonl", "--json"]
            path.write_bytes(subprocess.check_output([sys.executable, "-m", "webapp", *command]))
    for seed in SEEDS:
        for name in designs.REWARDS:
            if not (path := folder / name / f"after-{seed}.jsonl").exists():
                with rewardlab.load(folder / name) as environment:
                    sample(train(environment, tokenizer, seed), tokenizer, tasks, seed, path)
                print(f"Trained on “{name}” with seed {seed}.", flush=True)


if __name__ == "__main__":
    main()
