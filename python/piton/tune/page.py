def render(tunings):
    return ""
