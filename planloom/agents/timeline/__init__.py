"""What a run did, in order and nested: drawn from its tape and its ledger, without its agent's code."""
