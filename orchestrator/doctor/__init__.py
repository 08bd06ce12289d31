"""What `raysweep doctor` looks at. It only reads, and changes no setting."""
