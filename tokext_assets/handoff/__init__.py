"""What continued pretraining is given: a self-contained checkpoint, its manifest and its model card."""
