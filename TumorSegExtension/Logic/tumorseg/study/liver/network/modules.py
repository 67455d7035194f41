"""The U-Net of ``inference.unet`` as a PyTorch module, and its optimiser."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from tumorseg.inference.unet import UNet, apply_topology, list_kernel_shapes


class Layer(nn.Module):
    """A dense layer or a 3 x 3 x 3 convolution on channels-last tensors."""

    def __init__(self, shape: tuple[int, ...], *, is_normalized: bool) -> None:
        super().__init__()
        *_, inputs, outputs = shape
        self.is_dense = len(shape) == 2
        self.linear = (
            nn.Linear(inputs, outputs, bias=not is_normalized)
            if self.is_dense
            else nn.Conv3d(inputs, outputs, 3, padding=1, bias=not is_normalized)
        )
        self.norm = nn.BatchNorm1d(outputs) if is_normalized else None

    def forward(self, x: Tensor) -> Tensor:
        x = self.linear(x) if self.is_dense else self.linear(x.movedim(-1, 1)).movedim(1, -1)
        return x if self.norm is None else self.norm(x.reshape(-1, x.shape[-1])).view(x.shape)

    def get_kernel(self) -> Tensor:
        """Return a view of the weights in the layout of ``UNet.kernels``."""
        return self.linear.weight.detach().movedim((1, 0), (-2, -1))


class TrainableUNet(nn.Module):
    def __init__(
        self, inputs: int, widths: Sequence[int], outputs: int, *, is_normalized: bool = True
    ) -> None:
        super().__init__()
        shapes = list_kernel_shapes(inputs, widths, outputs)
        upsampling = {len(shapes) - 1 - 3 * level for level in range(len(widths))}
        self.layers = nn.ModuleList(
            Layer(shape, is_normalized=is_normalized and index not in upsampling)
            for index, shape in enumerate(shapes)
        )
        self.to(memory_format=torch.channels_last_3d)

    @classmethod
    def from_weights(cls, weights: UNet) -> "TrainableUNet":
        """Create a module for fine-tuning. Normalisation stays folded into the weights."""
        module = cls(weights.input_channels, weights.widths, weights.output_channels, is_normalized=False)
        for layer, kernel, bias in zip(module.layers, weights.kernels, weights.biases, strict=True):
            layer.get_kernel().copy_(torch.tensor(kernel))
            layer.linear.bias.detach().copy_(torch.tensor(bias))
        return module

    def forward(self, x: Tensor) -> Tensor:
        return apply_topology(x, self.layers, torch.relu, torch)

    def export_weights(self) -> UNet:
        """Return half-precision kernels with batch normalisation folded in."""
        kernels, biases = [], []
        for layer in self.layers:
            kernel, bias, norm = layer.get_kernel(), layer.linear.bias, layer.norm
            if norm is not None:
                scale = norm.weight / (norm.running_var + norm.eps).sqrt()
                kernel, bias = kernel * scale, norm.bias - norm.running_mean * scale
            kernels.append(kernel.detach().half().contiguous().cpu().numpy())
            biases.append(bias.detach().cpu().numpy().copy())
        return UNet(tuple(kernels), tuple(biases))


class Muon(torch.optim.Optimizer):
    """Momentum with orthogonalised updates, scaled to AdamW's step size. PyTorch's takes only matrices."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay})

    def step(self) -> None:
        group = self.param_groups[0]
        for shape in dict.fromkeys(parameter.shape for parameter in group["params"]):
            parameters = [parameter for parameter in group["params"] if parameter.shape == shape]
            gradient = torch.stack([parameter.grad for parameter in parameters]).flatten(2)
            momentum = self.state[parameters[0]].setdefault("momentum", torch.zeros_like(gradient))
            update = gradient.lerp(momentum.lerp_(gradient, 0.08), 0.92)
            update = update / (update.norm(dim=(1, 2), keepdim=True) + 1e-7)
            for _ in range(5):  # Newton-Schulz iterations
                gram = update @ update.mT
                update = torch.baddbmm(
                    update, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), update, beta=3.4445
                )
            step_size = group["lr"] * 0.2 * max(update.shape[1:]) ** 0.5
            for parameter, change in zip(parameters, update, strict=True):
                parameter.detach().mul_(1 - group["lr"] * group["weight_decay"]).sub_(
                    change.view(shape), alpha=step_size
                )
