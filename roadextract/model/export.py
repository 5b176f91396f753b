"""Writing a network as a model directory.

The ONNX file keeps each weight under its torch name, and leaves folding them to ONNX Runtime. So new
weights go into an existing graph, and a run traces its network once at most. A large road network's
graph references the weights file as external data, so that they are stored once.
"""

import copy
import io
import json
import warnings
from dataclasses import replace
from pathlib import Path

import onnx
import torch
from safetensors.torch import save
from torch import Tensor, nn

from roadextract.io.atomic import write_atomically
from roadextract.model.card import Card
from roadextract.model.store import CARD, ONNX, STORED, WEIGHTS
from roadextract.nets.cost import count_gmac, count_parameters
from roadextract.nets.registry import ROAD_OUTPUTS

MAX_COPIED_PARAMETERS = 10_000_000


class Exporter:
    def __init__(self, network: nn.Module, template: Path | None = None) -> None:
        """`template` is the ONNX file of a model with the same architecture."""
        network = copy.deepcopy(network).cpu().eval()
        network.all_outputs = True  # type: ignore[assignment]
        self._parameters, self._gmac = count_parameters(network), round(count_gmac(network), 2)
        self._graph = onnx.load(template, load_external_data=False) if template else _trace_network(network)
        required_names = {name for name, tensor in network.state_dict().items() if tensor.is_floating_point()}
        if not required_names <= {initializer.name for initializer in self._graph.graph.initializer}:
            self._graph = _trace_network(network)  # The template is optimised, or has no weights.

    def write_model(self, state: dict[str, Tensor], card: Card, directory: Path) -> None:
        """Both files get the same float16 values, so that the engines agree."""
        weights = {name: _to_float16(tensor) for name, tensor in state.items()}
        stored = save(weights)
        if len(card.outputs) > 1 and self._parameters > MAX_COPIED_PARAMETERS:
            graph = _link_external_weights(self._graph, stored)
        else:
            graph = self._graph
            for initializer in graph.graph.initializer:
                if initializer.name in weights and weights[initializer.name].is_floating_point():
                    values = weights[initializer.name].float().numpy()
                    initializer.CopyFrom(onnx.numpy_helper.from_array(values, initializer.name))
        directory.mkdir(parents=True, exist_ok=True)
        with (
            write_atomically(directory / WEIGHTS) as weights_file,
            write_atomically(directory / ONNX) as graph_file,
        ):
            weights_file.write(stored)
            graph_file.write(graph.SerializeToString())
        replace(card, parameters=self._parameters, gmac=self._gmac).write_json(directory / CARD)


def _link_external_weights(traced: onnx.ModelProto, stored: bytes) -> onnx.ModelProto:
    """A copy of the graph whose float16 weights are ONNX external data, inside the safetensors `stored`."""
    start = 8 + int.from_bytes(stored[:8], "little")
    header, model = json.loads(stored[8:start]), copy.deepcopy(traced)
    for initializer in model.graph.initializer:
        if (entry := header.get(name := initializer.name)) and entry["dtype"] in ("F16", "F32"):
            first, last = entry["data_offsets"]
            onnx.external_data_helper.set_external_data(initializer, WEIGHTS, start + first, last - first)
            initializer.ClearField("raw_data")
            initializer.name = name + STORED
            initializer.data_type = (
                onnx.TensorProto.FLOAT16 if entry["dtype"] == "F16" else onnx.TensorProto.FLOAT
            )
            cast = onnx.helper.make_node("Cast", [initializer.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    return model


def _trace_network(network: nn.Module) -> onnx.ModelProto:
    """Use the TorchScript exporter: the newer one takes over ten times as long with dynamic axes."""
    dynamic, file = {0: "batch", 2: "height", 3: "width"}, io.BytesIO()
    example = torch.zeros(2, 3, 64, 96)
    with warnings.catch_warnings(), torch.no_grad():
        names = ROAD_OUTPUTS if isinstance(network(example), tuple) else ROAD_OUTPUTS[:1]
        axes = dict.fromkeys(("rgb", *names[:2]), dynamic) | dict.fromkeys(
            names[2:], dynamic | {2: "rows", 3: "columns"}
        )
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            (example,),
            file,  # type: ignore[arg-type]
            dynamo=False,
            input_names=["rgb"],
            output_names=list(names),
            dynamic_axes=axes,
            opset_version=20,
            # Otherwise weights would be folded, and those that happen to be equal merged into one.
            do_constant_folding=False,
            keep_initializers_as_inputs=True,
        )
    model = onnx.load_from_string(file.getvalue())
    del model.graph.input[1:]  # As inputs, ONNX Runtime would not fold them.
    return model


def _to_float16(tensor: Tensor) -> Tensor:
    tensor = tensor.detach().cpu().contiguous()
    fits = tensor.is_floating_point() and bool(tensor.abs().max() < torch.finfo(torch.float16).max)
    return tensor.half() if fits else tensor
