"""Train a model with TRL's GRPO on the environment or suite that rewardlab_client.py is pinned to.

pip install trl
REWARDLAB_TOKEN=... python train.py
"""

import argparse

import rewardlab_client as rewardlab
import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_WITH_TOOLS = "Qwen/Qwen3-0.6B"


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", help=f"by default {SMALL_MODEL}, or with tools {MODEL_WITH_TOOLS}")
    add("--name", default="", help="of the training in Rewardlab")
    add("--steps", type=int, default=30)
    add("--batch", type=int, default=8, help="completions in a step, on each device")
    add("--group-size", type=int, default=4)
    add("--max-tokens", type=int, help="by default the harness's limit, or 256, or with tools 2048")
    add("--learning-rate", type=float, default=2e-5)
    add("--evaluate-every", type=int, default=10, help="steps; 0 for never")
    add("--held-out", type=int, default=32, help="the most tasks to evaluate on")
    add("--seed", type=int, default=0)
    add("--output", default="trained", help="the folder for the model and TRL's logs")
    return parser.parse_args()


def main() -> None:
    given = options()
    training = rewardlab.configure(given.name)
    has_tools, has_gpu = training.is_interactive, torch.cuda.is_available()
    model = given.model or (MODEL_WITH_TOOLS if has_tools else SMALL_MODEL)
    training.settings["policy"] = model
    tasks = training.tasks()
    held_out = training.tasks("held_out")[: given.held_out] if given.evaluate_every else []
    if len(tasks) < (needed := max(1, given.batch // given.group_size)):
        raise SystemExit(f"A step takes {needed} training tasks, and there are {len(tasks)}.")
    config = GRPOConfig(
        output_dir=given.output,
        max_steps=given.steps,
        per_device_train_batch_size=given.batch,
        per_device_eval_batch_size=given.batch,
        num_generations=given.group_size,
        max_completion_length=(
            given.max_tokens or training.facts["max_tokens"] or (2048 if has_tools else 256)
        ),
        max_tool_calling_iterations=training.facts["max_turns"],
        shuffle_dataset="members" not in training.facts,  # a suite's rows are mixed by weight
        learning_rate=given.learning_rate,
        eval_strategy="steps" if held_out else "no",
        eval_steps=given.evaluate_every,
        eval_on_start=bool(held_out),
        use_cpu=not has_gpu,
        bf16=has_gpu and torch.cuda.is_bf16_supported(),
        logging_steps=1,
        log_completions=True,
        num_completions_to_print=0,
        save_strategy="no",
        report_to="none",
        seed=given.seed,
    )
    trainer = GRPOTrainer(
        model=model,
        args=config,
        reward_funcs=training.reward,
        train_dataset=Dataset.from_list(tasks),
        eval_dataset=Dataset.from_list(held_out) if held_out else None,
        environment_factory=training.environment_factories(concurrent=True),
    )
    trainer.train()
    trainer.save_model()
    trainer.save_state()
    training.finish()
    print(f"The model is in {given.output}, and the curves are at {training.link}")


if __name__ == "__main__":
    try:
        main()
    except rewardlab.RewardlabError as error:
        raise SystemExit(f"Rewardlab: {error}") from error
