"""From files, frames and arrays to interactions, splits and batches."""
