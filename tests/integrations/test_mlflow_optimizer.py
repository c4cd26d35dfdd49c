import mlflow
import pytest
from mlflow.genai.scorers import scorer

from mlflow_prompteval import PromptEvalOptimizer


@scorer
def is_correct(outputs, expectations):
    return outputs == expectations["expected_response"]


@pytest.mark.parametrize(
    ("instruction", "expected_score"), [("Answer precisely: {{ number }}", 1), ("Be kind: {{ number }}", None)]
)
def test_optimize_prompts_gets_a_new_prompt_only_if_it_is_better_on_held_out_cases(
    api, store, instruction, expected_score
):
    api.responder = lambda call: {"diagnosis": "Vague.", "instruction": instruction}
    version = mlflow.genai.register_prompt("quiz", "Answer: {{ number }}")

    def predict_answer(number):
        return f"a{number}" if "precisely" in version.format(number=number) else "no idea"

    result = mlflow.genai.optimize_prompts(
        predict_fn=predict_answer,
        train_data=[{"inputs": {"number": n}, "expectations": {"expected_response": f"a{n}"}} for n in range(36)],
        prompt_uris=[version.uri],
        optimizer=PromptEvalOptimizer(max_calls=110),
        scorers=[is_correct],
    )

    assert result.final_eval_score == expected_score
    assert result.optimized_prompts[0].template == (instruction if expected_score else version.template)
