"""`flatlite generate`: what does the language model answer?"""
