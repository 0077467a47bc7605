"""All SQL: checkpoints, leases, runs, requests, the ledger and migrations."""
