"""Rewrites that make an OpenVINO graph with fixed shapes cheaper to run.

Each is chosen by a layer's shape, never by the network's name, so a user's own network gains too. All but `half` give
the same result as the original layer, up to fp32 rounding.

- `convolutions` replaces convolutions by Winograd's method (`winograd`, `tiling`) where `costs` says that it pays.
- `stems` gives a first convolution more channels, which bf16 instructions need.
- `spectra` replaces OpenVINO's slow STFT by an FFT or one matrix product.
- `tokens` drops the work on tokens that a transformer's output never reads.
- `half` moves the heavy layers to bf16.

Import this only after `import_openvino` has run.
"""

from typing import Any

from avfeat.engines.rewrites.convolutions import rewrite_convolutions
from avfeat.engines.rewrites.half import use_bf16
from avfeat.engines.rewrites.spectra import replace_stft
from avfeat.engines.rewrites.tokens import pick_token_early


def rewrite(model: Any, bf16: bool = False) -> None:
    """Change `model` in place."""
    for node in model.get_ordered_ops():
        if node.get_type_name() == "STFT":
            replace_stft(node)
        elif node.get_type_name() == "Gather":
            pick_token_early(node, model)
    rewrite_convolutions(model, bf16)
    if bf16:
        use_bf16(model)
    model.validate_nodes_and_infer_types()
