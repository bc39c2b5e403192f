"""The Django app, its Celery worker and the `rewardlab` command."""
