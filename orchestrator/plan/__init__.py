"""From a sweep file to a checked list of configs. Nothing here starts a process."""
