"""`flatlite inspect`: what does the model take, and what is in it?"""
