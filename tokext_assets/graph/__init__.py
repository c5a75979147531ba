"""Keys, building, planning, status and gc: each written once, over any stage. Knows no stage, and no Dagster."""
