import re
from collections import Counter
from typing import Literal

from pydantic import Field
from rapidfuzz.distance import Indel, Levenshtein

from environments.common.text import quoted
from rewards.graders.base import TargetGrader, untimed_if_like_target
from rewards.measurement import EPSILON, Measurement, measured
from rewards.parsing.phrases import normalize_text


class SimilarityGrader(TargetGrader):
    """How close the answer's wording is to the target's, from 0 to 1."""

    type = "similarity"
    code_version = 2
    scores_closeness = True

    method: Literal["characters", "words", "word order"] = Field(
        "characters",
        description="Characters: 1 minus the share of edits. Words: F1. Word order: ROUGE-L.",
    )
    ignore_case: bool = Field(True, title="Ignore letter case")
    zero_below: float = Field(0, ge=0, le=1, description="A lower similarity counts as 0.")

    def compare(self, answer: str, target: str) -> Measurement:
        with untimed_if_like_target(answer, target):
            value = self._similarity(
                *(normalize_text(t, self.ignore_case) for t in (answer, target))
            )
        found = f"Similarity to {quoted(target)} by {self.method} is {value:.2f}"
        if value < self.zero_below - EPSILON:
            return measured(0, f"{found}, which is below {self.zero_below:g}.")
        return measured(value, f"{found}.")

    def _similarity(self, answer: str, target: str) -> float:
        if self.method == "characters":
            edits = Levenshtein.distance(answer, target, score_hint=64)  # quick if they are alike
            return 1 - edits / max(len(answer), len(target), 1)
        given, expected = re.findall(r"\w+", answer), re.findall(r"\w+", target)
        if not given or not expected:
            return float(answer == target)
        if self.method == "word order":
            return Indel.normalized_similarity(given, expected)
        return 2 * (Counter(given) & Counter(expected)).total() / (len(given) + len(expected))
