"""The application: a translator of real text and files, built on the core. The core never imports it."""
