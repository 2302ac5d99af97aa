"""The graders that run code: the metric kinds `python`, `program` and `math`."""
