"""Statistical tests and estimators for votes and metrics. These are pure functions that perform no I/O."""

from evalkit.stats.sequential.rule import DEFAULT_RULE, Decision, Rule, decide

__all__ = ["DEFAULT_RULE", "Decision", "Rule", "decide"]
