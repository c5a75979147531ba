"""The code location that `workspace.yaml` names."""

import dagster as dg

from tokext_assets.defs import arms, bases, languages, reports, sensors

defs = dg.Definitions(
    assets=dg.load_assets_from_modules([bases, languages, arms, reports]),
    jobs=[bases.observe_bases],
    sensors=[sensors.sync_partitions],
)
