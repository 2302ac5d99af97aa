"""The web pages, which `serve` adds to the REST API."""
