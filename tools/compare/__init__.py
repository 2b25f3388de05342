"""`flatlite compare`: where does it go wrong?"""
