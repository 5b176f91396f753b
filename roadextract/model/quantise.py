"""The int8 model for the CPU, by ONNX Runtime's static quantisation."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnx
from numpy.typing import NDArray

from roadextract.model.store import WEIGHTS, hash_files

ARCHITECTURE = "dswfnet-fast"
"""Only this one is quantised. DINOv2 would need a second copy of its weights, and the others are research."""
# The Haar detail coefficients underflow in 8 bits, and the attention modules are too small to gain speed.
_FLOAT_NODES = ("/Conv", "/wavelet/stages.0", "/efdca", "/mscca", "/bcam.1", "/bcam.2")
# The sigmoid saturates outside this range, so the logits' 256 quantisation levels cover only it.
_LOGITS = {"rmin": np.float32(-9), "rmax": np.float32(7)}


def quantise_model(graph: Path, rgb: NDArray[np.uint8]) -> bytes:
    """Quantise a model directory's ONNX file, calibrating on (n, h, w, 3) crops.

    The result records the digest of `graph` and of the weights beside it, and is used only with those.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would otherwise send usage reports.
    from onnxruntime import quantization

    feeds = ({"rgb": crop.transpose(2, 0, 1)[None] / np.float32(255)} for crop in rgb)
    with TemporaryDirectory(prefix="roadextract-") as directory:
        path = Path(directory, graph.name)
        quantization.quant_pre_process(graph, path, skip_symbolic_shape=True)
        nodes = onnx.load(path).graph.node
        heads = {node.input[0]: [_LOGITS] for node in nodes if node.op_type == "DepthToSpace"}
        quantization.quantize_static(
            path,
            path,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=["Conv", "Relu", "Add", "Resize"],
            nodes_to_exclude=[node.name for node in nodes if node.name.startswith(_FLOAT_NODES)],
            per_channel=True,
            # Without VNNI, x86 adds pairs of products in 16 bits. Weights of 7 bits can never overflow that.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            # A range is the mean of the crops' extremes, since the rarest values are not worth their levels.
            extra_options={"CalibMovingAverage": True, "TensorQuantOverrides": heads},
        )
        model = onnx.load(path)
    model.metadata_props.add(
        key="roadextract.source_digest", value=hash_files(graph.parent, WEIGHTS, graph.name)
    )
    return model.SerializeToString()
