"""A translator behind LibreTranslate's HTTP API, with a page for people. Start at `routes.py`."""
