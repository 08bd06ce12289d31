"""Inference engines. `base.Engine` is all that the study knows of one."""
