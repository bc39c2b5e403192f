from webapp.runs.models.agents import SavedAgent
from webapp.runs.models.measurements import (
    BackfilledGrader,
    CachedArrays,
    MeasurementRow,
    SandboxImage,
)
from webapp.runs.models.rollouts import OriginRow, PlayAction, Rollout, SearchText, StepRow
from webapp.runs.models.runs import UNNAMED_POLICY, Run

__all__ = [
    "UNNAMED_POLICY",
    "BackfilledGrader",
    "CachedArrays",
    "MeasurementRow",
    "OriginRow",
    "PlayAction",
    "Rollout",
    "Run",
    "SandboxImage",
    "SavedAgent",
    "SearchText",
    "StepRow",
]
