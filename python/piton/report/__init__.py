"""Displays profiles: in the terminal, as an HTML page, as a trace, and as msprof's CSV files."""
