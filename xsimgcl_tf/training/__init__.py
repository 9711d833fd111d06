"""Runs a job: plans it, trains and tunes models, and stores the result. Start reading at `job.py`."""
