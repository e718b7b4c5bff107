"""Secure multi-party computation, written like NumPy.

>>> import pymoose as pm
>>> alice, bob, carol = map(pm.host_placement, ["alice", "bob", "carol"])
>>> @pm.computation
... def richer(x: pm.Argument(alice, pm.float64), y: pm.Argument(bob, pm.float64)):
...     with pm.replicated_placement("secret", [alice, bob, carol]):
...         return pm.output("alice", x > y, placement=carol)
>>> pm.LocalMooseRuntime([alice, bob, carol]).evaluate_computation(richer, {"x": 3.0, "y": 2.0})
{'alice': array(True)}
"""

# ruff: noqa: F403
from pymoose import _native
from pymoose import checkpoint as checkpoint
from pymoose import learn as learn
from pymoose import linalg as linalg
from pymoose import ops as ops
from pymoose import optim as optim
from pymoose import random as random
from pymoose import runtime as runtime
from pymoose import stats as stats
from pymoose.assembly import concat as concat
from pymoose.assembly import eye as eye
from pymoose.client import Client as Client
from pymoose.conversation import *
from pymoose.datasets import *
from pymoose.dtypes import *
from pymoose.errors import MooseError as MooseError
from pymoose.expression import Expression as Expression
from pymoose.functions import *
from pymoose.gradients import *
from pymoose.legacy.aes import decrypt as decrypt
from pymoose.legacy.elk_compiler import trace_and_compile as trace_and_compile
from pymoose.legacy.functions import *
from pymoose.legacy.grpc_runtime import GrpcMooseRuntime as GrpcMooseRuntime
from pymoose.legacy.paths import *
from pymoose.loops import *
from pymoose.onnx import from_onnx as from_onnx
from pymoose.ops import *
from pymoose.placements import *
from pymoose.program import MooseComputation as MooseComputation
from pymoose.relational.bins import cut as cut
from pymoose.relational.column_types import decimal as decimal
from pymoose.relational.column_types import text as text
from pymoose.relational.frame import Frame as Frame
from pymoose.relational.merging import merge as merge
from pymoose.relational.pivoting import crosstab as crosstab
from pymoose.relational.pivoting import get_dummies as get_dummies
from pymoose.relational.series import Series as Series
from pymoose.relational.tensors import table as table
from pymoose.report import Receipt as Receipt
from pymoose.report import Report as Report
from pymoose.report import Results as Results
from pymoose.runtime import *
from pymoose.searching import *
from pymoose.sql import sql as sql
from pymoose.summaries import percentile as percentile
from pymoose.tracing import *
from pymoose.trees import tree_map as tree_map
from pymoose.value_types import *
from pymoose.values import *
from pymoose.writes import *

__version__ = _native.VERSION
