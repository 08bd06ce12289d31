"""What the studies share: finding and loading models, reading texts, and the names of dtypes.

Only `pretrained` and `precision` import torch. The driver and Paddle's interpreter can import the rest.
"""
