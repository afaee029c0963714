"""The agent loop, and the budget, ledger and model client that it runs on."""
