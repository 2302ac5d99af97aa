"""Running the reflection benchmark: its corpus, its adapters, and its runs."""
