"""Any command as a task. A trial imports this, so `packing` alone may need more than the standard library."""
