"""What the commands other than `run` and `reflect` work out. They use the controller's own planner."""
