"""Finding a model, building it on the device, and feeding it text and images."""
