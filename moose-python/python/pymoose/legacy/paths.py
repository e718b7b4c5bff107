"""Registers this folder's modules under the paths that programs for Moose 0.2.2 import."""

import sys

from pymoose import runtime, tracing
from pymoose.legacy import computation, elk_compiler, grpc_runtime, logger, predictors

__all__ = ["elk_compiler", "logger", "predictors"]

for name, module in list(sys.modules.items()):
    if name.startswith(
        tuple(one.__name__ for one in (computation, elk_compiler, logger, predictors))
    ):
        sys.modules[name.replace(".legacy", "", 1)] = module
sys.modules["pymoose.computation.types"] = computation.types

# `pymoose.computation` is also the decorator, which so has to stand in for the package.
vars(tracing.computation).update(types=computation.types, utils=computation.utils)
vars(runtime).update(GrpcMooseRuntime=grpc_runtime.GrpcMooseRuntime)
