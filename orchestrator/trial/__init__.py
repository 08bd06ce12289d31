"""What runs in the task's own interpreter: the launcher and the trial. Standard library only."""
