"""Model cards, uploads to the Hub, and exports for other runtimes."""
