"""The local web app behind `avfeat review`."""
