"""The denoising methods. Each implements `interfaces.Method` and is listed in `registry`."""
