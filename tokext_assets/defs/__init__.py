"""Assets, checks, partitions and sensors: the only package that imports Dagster, and only by its public names."""

import warnings

# Dagster warns of these at each load, and a user can do nothing about it. A team's own warnings still show.
_IN_BETA = "`observable_source_asset`|`include_sources`|`owners` of initializer `Sensor|partitions_def on an AssetCheck"
warnings.filterwarnings("ignore", f".*({_IN_BETA}).* currently in (beta|preview)")
