"""Feeds a model the steps of a scenario."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from onnx_graft._verification.feeds import Step
from onnx_graft._verification.interface import Interface
from onnx_graft._verification.model import Array, Arrays, Model
from onnx_graft._verification.roles import dtype_of
from onnx_graft._verification.runtime import Runner
from onnx_graft._verification.scenarios import Scenario


@dataclass
class Case:
    scenario: Scenario
    steps: list[Step]
    expected: list[Arrays]


def feeds_for(interface: Interface, model: Model, step: Step, previous: Arrays) -> Arrays:
    """By the model's own names. Its caches come from the outputs of the step before."""
    caches = {
        found.name: previous[found.present]
        for found in interface.inputs.values()
        if found.present and found.present in previous and not step.is_first
    }
    names = interface.input_names if model is interface.after else {}
    offered = {names.get(name, name): x for name, x in (step.feeds | caches).items()}
    return {
        name: np.asarray(offered[name], dtype_of(value))
        for name, value in model.inputs.items()
        if name in offered
    }


def play(interface: Interface, model: Model, runner: Runner, steps: list[Step]) -> list[Arrays]:
    """Each step's outputs by the original's names. The model is fed its own caches."""
    is_result = model is interface.after
    names = {new: old for old, new in interface.output_names.items()} if is_result else {}
    history: list[Arrays] = []
    for step in steps:
        results = runner.run(feeds_for(interface, model, step, history[-1] if history else {}))
        results = {names.get(name, name): x for name, x in results.items()}
        if is_result and interface.is_approximate:
            results = {name: in_original_type(interface, name, x) for name, x in results.items()}
        history.append(results)
    return history


def in_original_type(interface: Interface, name: str, array: Array) -> Array:
    declared = interface.before.outputs.get(name)
    if declared is None or declared.type.tensor_type.elem_type != TensorProto.FLOAT:
        return array
    return array.astype(np.float32) if array.dtype.name in ("float16", "bfloat16") else array
