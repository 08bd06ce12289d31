"""Saving a task's outputs to files, and comparing two of them. It runs in the task's interpreter.

numpy is imported only for arrays, and by `differences`.
"""
