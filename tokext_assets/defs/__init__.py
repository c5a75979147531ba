"""Assets, checks, partitions and sensors: the only package that imports Dagster, and only by its public names."""

import warnings

# Dagster warns of both each time that the code is loaded, and a user can do nothing about it.
warnings.filterwarnings("ignore", ".*`(observable_source_asset|owners` of initializer `SensorDefinition).* in beta")
