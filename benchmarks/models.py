"""The benchmarks' networks, with seeded weights, as PyTorch modules and as ONNX files.

python benchmarks/models.py FOLDER resnet50:1 bert:32      # writes FOLDER/resnet50-1.onnx, ...

A batch of 0 leaves the image's sides open, or BERT's batch and length.
"""

import sys
import warnings
from pathlib import Path

import torch
from kinds import KINDS

CNNS = ("resnet50", "mobilenet_v2", "inception_v3")
TRANSFORMERS = ("vit_b_16", "bert")
OTHERS = ("convnext_tiny", "efficientnet_b0", "densenet121")
BERT_TOKENS = 128
BATCH_NORMS = (torch.nn.BatchNorm2d, torch.nn.BatchNorm3d)


class Bert(torch.nn.Module):
    def __init__(self) -> None:
        import transformers

        super().__init__()
        self.model = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def sample_inputs(name: str, batch: int, seed: int = 1) -> dict[str, torch.Tensor]:
    random = torch.Generator().manual_seed(seed)
    if name == "bert":
        ids = torch.randint(1000, 30000, (batch, BERT_TOKENS), generator=random)
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    if name in KINDS:
        return {"x": torch.randn(batch, *KINDS[name].shape, generator=random)}
    side = 299 if name == "inception_v3" else 224
    return {"x": torch.randn(batch, 3, side, side, generator=random)}


def network(name: str) -> torch.nn.Module:
    """The same weights on every call."""
    torch.manual_seed(0)
    if name == "bert":
        return Bert().eval()
    import torchvision

    options = {"aux_logits": False, "init_weights": False} if name == "inception_v3" else {}
    model = KINDS[name].make() if name in KINDS else torchvision.models.get_model(name, **options)
    if name == "vit_b_16":  # its head starts as zeros, which would hide any error
        torch.nn.init.normal_(model.heads.head.weight, std=0.02)
    norms = [module for module in model.modules() if isinstance(module, BATCH_NORMS)]
    if norms:  # untrained activations vanish or explode unless the statistics fit them
        model.eval()
        for norm in norms:
            norm.momentum = None
            norm.train()
        with torch.no_grad():
            model(*sample_inputs(name, 4, seed=0).values())
    return model.eval()


def export(name: str, batch: int, folder: Path, model: torch.nn.Module | None = None) -> Path:
    path, inputs = (
        folder / f"{name}-{batch}.onnx",
        sample_inputs(name, batch or 1 + (name == "bert")),
    )
    axes = {0: "batch", 1: "tokens"} if name == "bert" else {2: "height", 3: "width"}
    if not path.exists():
        model = model or network(name)
        folder.mkdir(parents=True, exist_ok=True)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                model,
                tuple(inputs.values()),
                path,
                input_names=list(inputs),
                output_names=["y"],
                dynamic_shapes=None if batch else dict.fromkeys(inputs, axes),
                dynamo=not any(isinstance(x, torch.nn.RNNBase) for x in model.modules()),
                verbose=False,
            )
    return path


if __name__ == "__main__":
    for request in sys.argv[2:]:
        model_name, _, size = request.partition(":")
        print(export(model_name, int(size or 1), Path(sys.argv[1])))
