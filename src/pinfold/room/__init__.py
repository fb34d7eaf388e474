"""Room on a full node for the pod that a rollout adds, so that the scheduler preempts nobody for it."""
