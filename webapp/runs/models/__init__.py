from webapp.runs.models.measurements import Column, Measurement, Packed, SandboxImage
from webapp.runs.models.rollouts import Action, Origin, Rollout, Step, Words
from webapp.runs.models.runs import UNNAMED_POLICY, Run

__all__ = [
    "UNNAMED_POLICY",
    "Action",
    "Column",
    "Measurement",
    "Origin",
    "Packed",
    "Rollout",
    "Run",
    "SandboxImage",
    "Step",
    "Words",
]
