from django.dispatch import Signal

run_ended = Signal()
"""Sent with `run`, a `Run` or a `SuiteRun`, in the transaction that ends it."""
