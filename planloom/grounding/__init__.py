"""Whether an answer rests on its evidence, decided without a model. `checks.grounded` is the public face."""
