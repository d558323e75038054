"""Records launches in profiles, and analyses them. `piton.report` displays the result."""
