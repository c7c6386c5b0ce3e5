"""One session taken through every layer, and the frames that come of it."""
