"""Getting batches to their destination, whatever fails: a spool on disk, and the thread that empties it."""
