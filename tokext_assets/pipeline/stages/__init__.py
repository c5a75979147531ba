"""One file a stage, and the inputs that several share. `pipeline/registry.py` lists the stages."""
