"""Taking OpenTelemetry spans as they arrive, and keeping rollouts in step with them."""
