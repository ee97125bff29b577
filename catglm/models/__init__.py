"""A folder for each kind of model. `catglm.kinds` picks among them."""
