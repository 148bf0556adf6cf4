"""Set-up, benchmarks and checks for people who work on tfzoo: `python -m tools.NAME --help`."""
