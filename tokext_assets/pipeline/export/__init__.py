"""`export`: a checkpoint as a self-contained folder, with its manifest and model card."""
