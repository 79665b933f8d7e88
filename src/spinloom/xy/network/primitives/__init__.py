"""The functions that spins compute. Each carries its exact value, its wiring for either hardware, and its bound."""
