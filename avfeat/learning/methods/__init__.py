"""One module per way of training. A card's `method` names the module, whose `METHOD` is the class."""
