"""Statistics, checks and readers that several protocols use."""
