"""Stages, their keys, the store and the warehouse. It knows no Dagster."""
