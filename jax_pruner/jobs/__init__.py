"""Work on files: the resumable runner, the prune job, and the files that it writes."""
