"""Runs NL-Ridge on either device."""

import importlib

from fastdenoise.backends.nl_ridge_plan import NLRidgeConfig


def apply_nl_ridge(noisy, guide, autocorrelation=None, *, device="cpu", **settings):
    module = importlib.import_module(f"fastdenoise.backends.{device}.nl_ridge.filter")
    return module.apply_nl_ridge(noisy, guide, NLRidgeConfig(autocorrelation, **settings))
