"""Records launches in profiles, and analyses them. `piton.report` displays the result.

Events go from the runtime to the `profiler`, which gives each launch a `recorder`. That makes the
`rows` and the `findings`, and adds them to each open `recording`, which fills a profile (`model`).
Child processes (`parents`) send their rows over `channels`.
"""
