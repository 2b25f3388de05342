"""`flatlite bench`: how fast is it, and where does the time go?"""
