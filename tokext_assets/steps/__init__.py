"""The four steps alone: settings in, files and a report out, with no Dagster and no store."""
