"""A translator behind LibreTranslate's HTTP API, with a page for people. `app.py` has the routes."""
