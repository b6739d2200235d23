"""File-to-file jobs: input discovery, planning, shards, checkpoints, and running locally or on Dask."""
