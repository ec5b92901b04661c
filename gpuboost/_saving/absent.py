"""What stands for a user's rule or function in a model that was loaded without its code."""

from __future__ import annotations

from typing import Any, NoReturn

from gpuboost._boosting.classification import ClassRule

# All that prediction needs of a rule.
RULE_FACTS = ("per_label", "one_class_per_leaf", "is_discrete")


class AbsentCode(ClassRule):
    def __init__(self, name: str, **facts: Any) -> None:
        vars(self).update(facts, name=name, __name__=name)

    def __repr__(self) -> str:
        return f"<{self.name}, without its code>"

    def __call__(self, *arguments: Any, **named: Any) -> NoReturn:
        raise ValueError(
            f"This needs the code of {self.name}, which a model file does not hold. Pass it to set_params "
            "and fit with warm_start=True, or keep the model with pickle."
        )

    outputs = judge = exponents = __call__
