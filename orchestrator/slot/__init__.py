"""What runs on a worker beside the trial: it supervises, and never touches CUDA. It does not know Ray."""
