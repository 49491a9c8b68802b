"""Images and labelled data sets."""
