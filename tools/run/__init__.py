"""`flatlite run`: what does the model say about my data?"""
