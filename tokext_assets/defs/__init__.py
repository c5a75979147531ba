"""Assets, checks, partitions and sensors: the only package that imports Dagster."""
