"""From a user's DataFrame to checked log expression values."""
