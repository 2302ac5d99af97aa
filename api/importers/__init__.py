"""Recording what was collected elsewhere: files of responses, and other harnesses' logs."""
