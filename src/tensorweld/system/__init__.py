"""Files, memory, threads and cores. No other package calls the operating system."""
