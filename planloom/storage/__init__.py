"""The records: checkpoints, leases, runs, the ledger and migrations."""
