"""Tool development aids: static checks (`lint`), evaluation (`eval`), endpoint checks (`probe`)."""
