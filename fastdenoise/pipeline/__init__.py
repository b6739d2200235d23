"""The denoising pipeline: from an array source to a result of the output dtype."""
