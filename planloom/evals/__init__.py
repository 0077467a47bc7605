"""Finding out which agent does best on your own tasks, and what each one costs."""

from planloom.evals.calibrating import calibrate
from planloom.evals.cases import Case
from planloom.evals.evaluating import aevaluate, evaluate
from planloom.evals.judges import pairwise, rubric
from planloom.evals.loading import load_cases
from planloom.evals.report import Report
from planloom.evals.scorers import contains, exact, numeric, trajectory
from planloom.evals.statistics import pass_at_k, pass_hat_k
from planloom.evals.trials import Trial

__all__ = [
    "Case",
    "Report",
    "Trial",
    "aevaluate",
    "calibrate",
    "contains",
    "evaluate",
    "exact",
    "load_cases",
    "numeric",
    "pairwise",
    "pass_at_k",
    "pass_hat_k",
    "rubric",
    "trajectory",
]
