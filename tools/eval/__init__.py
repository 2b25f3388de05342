"""`flatlite eval`: labelled data, the classes that it names, and how a classifier does on it."""
