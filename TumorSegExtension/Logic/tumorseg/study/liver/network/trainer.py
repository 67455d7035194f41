"""The training loop and losses of one liver network."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as compute_cross_entropy

from tumorseg.inference.unet import UNet
from tumorseg.liver.encoding import INPUT_CHANNELS, LESION, OUTPUT_CHANNELS, PRESENCE, broadcast
from tumorseg.progress import Progress
from tumorseg.study.liver.network.modules import Muon, TrainableUNet
from tumorseg.study.liver.network.prompts import add_correction_point
from tumorseg.study.liver.network.sampler import Batch, BatchSampler
from tumorseg.study.liver.training_set import TrainingSet

LEARNING_RATE = 4e-3
FINE_TUNING_RATE = 1e-4
WEIGHT_DECAY = 0.08
BATCHES_PER_DRAW = 6


@dataclass(frozen=True)
class NetworkConfig:
    widths: tuple[int, int, int]
    step_count: int
    batch_size: int
    output_weights: tuple[float, float, float]
    """Of the losses for lesion, tumour and liver."""
    reuse_count: int
    """How often each sample is used, under random flips."""


CONFIGS = {
    "organ": NetworkConfig((16, 32, 64), 2000, 8, (0, 0, 1), 1),
    "detector": NetworkConfig((16, 32, 64), 7000, 12, (0, 1, 0.5), 3),
    "lesion": NetworkConfig((24, 48, 64), 5600, 12, (1, 0.3, 0.15), 3),
}


def train_network(
    training_set: TrainingSet,
    task: str,
    config: NetworkConfig,
    *,
    initial: UNet | None,
    seed: int,
    progress: Progress,
) -> UNet:
    """Train one network, on a GPU if there is one.

    Args:
        training_set: Scans and lesion shapes.
        task: "organ", "detector" or "lesion".
        config: Size of the network and length of the training.
        initial: Weights to fine-tune, or None to start from random ones.
        seed: Seed of the initial weights and of every batch. GPU arithmetic is not bitwise repeatable.
        progress: Progress callback.
    """
    is_gpu = torch.cuda.is_available()
    torch.manual_seed(seed)
    torch.backends.cudnn.benchmark = True
    with torch.device("cuda" if is_gpu else "cpu"):
        sampler = BatchSampler(training_set, task)
        if initial:
            network = TrainableUNet.from_weights(initial)
        else:
            network = TrainableUNet(INPUT_CHANNELS[task], config.widths, OUTPUT_CHANNELS)
            torch.nn.init.constant_(network.layers[-1].linear.bias, -1)
        hidden = [layer.linear.weight for layer in network.layers[1:-1]]
        others = [parameter for parameter in network.parameters() if not any(parameter is h for h in hidden)]
        optimizers = Muon(hidden, WEIGHT_DECAY), torch.optim.AdamW(others, weight_decay=0.01, fused=is_gpu)

        def predict(inputs: Tensor) -> Tensor:
            with torch.autocast("cuda", torch.bfloat16, is_gpu):
                return network(inputs).float()

        def draw_batch() -> Batch:
            batch = sampler.draw_batch(config.batch_size * BATCHES_PER_DRAW)
            if task == "lesion":
                network.eval()
                _add_corrections(batch, predict)
                network.train()
            return batch

    batches = _iterate_batches(draw_batch, config, random.Random(seed), hidden[0].device)
    for step in range(config.step_count):
        done = (step + 0.5) / config.step_count
        inputs, targets, presence = next(batches)
        loss = compute_loss(predict(inputs), targets, presence, config)
        network.zero_grad()
        loss.backward()
        for optimizer in optimizers:
            schedule = min(done / 0.02, 1, (1 - done) / 0.7)
            optimizer.param_groups[0]["lr"] = (FINE_TUNING_RATE if initial else LEARNING_RATE) * schedule
            optimizer.step()
        if step % 50 == 0:
            progress(done, f"Training the {task} network, loss {loss.item():.3f}")
    return network.export_weights()


def compute_loss(logits: Tensor, targets: Tensor, presence: Tensor, config: NetworkConfig) -> Tensor:
    """Return cross-entropy plus soft Dice for each mask, and cross-entropy for presence and quality.

    The prompted mask is learned only where a lesion exists, so that doubt does not shrink it.
    """
    logits, targets = logits.flatten(1, 3).mT.contiguous(), targets.flatten(1, 3).mT.contiguous()
    weight, is_present, loss = targets[:, -1], presence > 0, logits.new_zeros(())
    for channel, output_weight in enumerate(config.output_weights):
        if not output_weight:
            continue
        truth, probability = targets[:, channel] * weight, logits[:, channel].sigmoid() * weight
        cross_entropy = compute_cross_entropy(
            logits[:, channel], targets[:, channel], weight, reduction="none"
        ).mean(1)
        overlap, total = (probability * truth).sum(1), (probability + truth).sum(1)
        smoothing = torch.where(truth.sum(1) > 0, 4, 400)  # a narrow term on empty samples shrinks every mask
        dice = (2 * overlap + smoothing) / (total + smoothing)
        if channel != LESION:
            batch_dice = (2 * overlap.sum() + 8) / (total.sum() + 8)
            loss = loss + output_weight * (2 * cross_entropy.mean() + 1 - (dice.mean() + batch_dice) / 2)
            continue
        loss = loss + output_weight * ((2 * cross_entropy + 1 - dice) * is_present).mean()
        pooling = probability.detach() + 1e-6
        exists, quality = ((logits[:, PRESENCE:] * pooling[:, None]).sum(2) / pooling.sum(1, keepdim=True)).T
        hard_dice = 2 * ((pooling > 0.5) * truth).sum(1) / ((pooling > 0.5).sum(1) + truth.sum(1) + 1e-3)
        loss = loss + 0.3 * compute_cross_entropy(exists, is_present.float(), (presence >= 0).float())
        loss = loss + 0.3 * compute_cross_entropy(quality, hard_dice.clamp(0, 1), is_present.float())
    return loss


def _add_corrections(batch: Batch, predict: Callable[[Tensor], Tensor]) -> None:
    """Give a third of the samples one to five points, most of them placed after a new prediction."""
    count = len(batch.inputs)
    for share, should_predict in ((0.34, True), (0.27, True), (0.2, True), (0.06, False), (0.03, False)):
        rows = slice(max(1, round(share * count)))
        truth = batch.targets[rows, ..., LESION] > 0.5
        if should_predict:
            weight = batch.targets[rows, ..., -1] * broadcast(batch.presence[rows] > 0)
            error = ((predict(batch.inputs[rows])[..., LESION] > 0) != truth) * weight
        error = add_correction_point(batch.inputs[rows], error[rows], truth, batch.positions[rows])


def _iterate_batches(
    draw_batch: Callable[[], Batch], config: NetworkConfig, rng: random.Random, device: torch.device
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    while True:
        with torch.no_grad(), device:
            batch = draw_batch()
        for repeat in range(config.reuse_count):
            for rows in torch.randperm(len(batch.inputs), device=device).split(config.batch_size):
                inputs, targets = batch.inputs[rows], batch.targets[rows]
                if repeat:
                    axes = [axis for axis in (1, 2, 3) if rng.random() < 0.5]
                    inputs, targets = (cube.flip(axes).transpose(2, 3) for cube in (inputs, targets))
                yield inputs, targets, batch.presence[rows]
