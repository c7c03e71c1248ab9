"""A result in one screen: its verdict, what matters most, and one next step. Every front end shows the same."""
