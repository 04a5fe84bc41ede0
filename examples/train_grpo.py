"""One GRPO step on the CPU, with TRL's trainer against a `trvs serve --ors` server.

trvs init --template golden-spinner spin && trvs pack spin
trvs serve spin --ors --port 8080
pip install trl openreward jmespath      # in a virtual environment of its own
python train_grpo.py http://127.0.0.1:8080
"""

import os
import sys
import tempfile

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def episode_reward(environments, **_):
    """TRL leaves out a rollout with no reward, so never submitting would cost a policy nothing.

    Such a rollout scores 0 here. Only a verifier's error, which is no fault of the policy's, is
    left out.
    """
    return [each.reward if each.finished else 0.0 for each in environments]


def main(url):
    # Without these, the client puts `sessions.` and `api.` before the server's host.
    os.environ["OPENREWARD_SESSION_URL"] = os.environ["OPENREWARD_API_URL"] = url
    os.environ["OPENREWARD_API_KEY"] = os.environ.get("TRVS_API_KEY", "none")
    os.environ["OPENREWARD_DISABLE_UPDATE_CHECK"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

    from transformers import AutoTokenizer
    from trl import GRPOConfig, GRPOTrainer
    from trl.chat_template_utils import qwen2_5_chat_template
    from trl.experimental.openreward import OpenRewardSpec

    spec = OpenRewardSpec(url, split="test")
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    # This model's own template cannot render tool calls.
    tokenizer.chat_template = qwen2_5_chat_template
    with tempfile.TemporaryDirectory() as output:
        settings = GRPOConfig(
            output_dir=output,
            use_cpu=True,
            bf16=False,
            max_steps=1,
            logging_steps=1,
            num_generations=2,
            per_device_train_batch_size=2,
            max_completion_length=64,
            max_tool_calling_iterations=1,
            save_strategy="no",
            report_to="none",
        )
        GRPOTrainer(
            model=MODEL,
            processing_class=tokenizer,
            args=settings,
            train_dataset=spec.train_dataset,
            environment_factory=spec.environment_factory,
            reward_funcs=episode_reward,
        ).train()


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8080")
