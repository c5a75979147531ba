"""Nemotron's four step commands: settings in, files and a report out, with no Dagster and no store."""
