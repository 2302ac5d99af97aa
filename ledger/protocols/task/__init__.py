"""Open answers, scored by metrics, and the runs that grade those which cannot be recomputed."""
