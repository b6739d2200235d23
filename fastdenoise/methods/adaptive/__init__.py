"""The default method: pretrained networks, fine-tuned on the data. `method` has its entry points."""
