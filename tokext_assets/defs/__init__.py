"""Assets, checks, partitions and sensors: the only package that imports Dagster, and only by its public names."""

import warnings

from dagster import BetaWarning, PreviewWarning

# Observed assets are in beta and partitioned checks in preview, and a user can do nothing about it.
for category in (BetaWarning, PreviewWarning):
    warnings.filterwarnings("ignore", category=category, module="tokext_assets")
