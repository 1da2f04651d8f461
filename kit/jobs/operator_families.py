"""The operators that operator_sample.py runs. A case is its description and a way to prepare it."""

from __future__ import annotations

import functools
import math
from random import Random
from typing import Any, Callable, Dict, Iterator, Tuple

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

Call = Callable[[], Any]
Cases = Iterator[Tuple[Dict[str, Any], Callable[[], Call]]]
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
DTYPES["fp64"] = torch.float64
#: Bounds one case, so that the smallest card holds it.
MOST_ELEMENTS = 1 << 26


def floats(*sizes: int, dtype: str = "fp32", grad: bool = True) -> Any:
    return torch.randn(sizes, device="cuda", dtype=DTYPES[dtype]).requires_grad_(grad)


def integers(high: int, *sizes: int) -> Any:
    return torch.randint(high, sizes, generator=torch.Generator().manual_seed(0)).cuda()


def drawn(
    prepare: Callable[..., Call], size: Callable[..., float], /, **choices: tuple[Any, ...]
) -> Callable[[Random, int], Cases]:
    def cases(chance: Random, count: int) -> Cases:
        while count:
            case = {name: chance.choice(values) for name, values in choices.items()}
            if size(**case) <= MOST_ELEMENTS:
                count -= 1
                yield case, functools.partial(prepare, **case)

    return cases


def attention(
    backend: str, batch: int, heads: int, group: int, length: int, width: int, mode: str, dtype: str
) -> Call:
    trains = mode not in ("decode", "prefill")
    query = floats(batch, 1 if mode == "decode" else length, heads, width, dtype=dtype, grad=trains)
    keys = 77 if mode == "cross" else length
    pair = [floats(batch, keys, heads // group, width, dtype=dtype, grad=trains) for _ in range(2)]
    operands = [it.transpose(1, 2) for it in (query, *pair)]
    mask = floats(batch, 1, length, keys, dtype=dtype, grad=False) if mode == "mask" else None
    settings = (mask, 0.1 * (mode == "dropout"), mode in ("causal", "dropout", "prefill"))

    def call() -> Any:
        return F.scaled_dot_product_attention(*operands, *settings, enable_gqa=group > 1)

    return call if backend == "default" else sdpa_kernel(getattr(SDPBackend, backend))(call)


def recurrent(
    cell: str, batch: int, length: int, inputs: int, hidden: int, layers: int, **case: Any
) -> Call:
    projection = {"proj_size": hidden // 2} if cell == "projected" else {}
    kind = getattr(nn, "LSTM" if projection else cell)
    options = {"bidirectional": case["both_ways"], "dropout": case["dropout"] * (layers > 1)}
    net = kind(inputs, hidden, layers, **options, **projection, device="cuda")
    net = net.to(DTYPES[case["dtype"]]).train(case["trains"]).requires_grad_(case["trains"])
    x = floats(length, batch, inputs, dtype=case["dtype"], grad=case["trains"])
    return lambda: net(x)


def fourier(kind: str, batch: int, length: int, axes: int, dtype: str) -> Call:
    x = floats(batch, *[length] * axes, dtype=dtype, grad=False)
    x = x if kind == "rfftn" else torch.complex(x, x)
    return lambda: getattr(torch.fft, kind)(x, [length] * axes)


def solver(kind: str, batch: int, rows: int, tall: int, dtype: str) -> Call:
    is_square = kind not in ("qr", "svd", "svdvals")
    x = floats(batch, rows if is_square else rows * tall, rows, dtype=dtype, grad=False)
    x = (x @ x.mT + rows * torch.eye(rows, device="cuda") if is_square else x).squeeze(0)
    more = {"solve": (x,), "svd": (False,)}.get(kind, ())
    return lambda: getattr(torch.linalg, kind)(x, *more)


def ctc(batch: int, length: int, labels: int, classes: int) -> Call:
    x = floats(length, batch, classes).log_softmax(2)
    targets = torch.randint(1, classes, (batch * labels,), dtype=torch.int32)
    return lambda: F.ctc_loss(x, targets, [length] * batch, [labels] * batch)


def batch_norm(batch: int, channels: int, size: int, last: bool, dtype: str) -> Call:
    x = floats(batch, channels, size, size, dtype=dtype, grad=False)
    x = x.contiguous(memory_format=torch.channels_last) if last else x
    return functools.partial(nn.BatchNorm2d(channels, device="cuda"), x.requires_grad_())


def other_convolution(
    kind: str, batch: int, inputs: int, outputs: int, size: int, kernel: int, **case: Any
) -> Call:
    axes = int(kind[-2])
    x = floats(batch, inputs, *[size * 64 if axes == 1 else size] * axes, dtype=case["dtype"])
    layer = getattr(nn, kind)(inputs, outputs, kernel, case["stride"], kernel // 2, bias=False)
    return functools.partial(layer.to("cuda", x.dtype), x)


#: x is 4096 by 4096, v has its elements in a row, h is x in bf16, and i indexes x's rows.
ASSORTED: dict[str, Callable[..., Any]] = {
    "sum": lambda x, **_: x.sum(),
    "sum of columns": lambda v, **_: v.view(-1, 64).sum(0),
    "mean in bf16": lambda h, **_: h.mean(),
    "variance": lambda x, **_: x.var(0),
    "norm": lambda v, **_: v.norm(),
    "argmax": lambda v, **_: v.argmax(),
    "logsumexp": lambda x, **_: x.logsumexp(1),
    "cumsum": lambda v, **_: v.cumsum(0),
    "cumsum of rows": lambda x, **_: x.cumsum(1),
    "cummax": lambda x, **_: x.cummax(1),
    "sort": lambda v, **_: v.sort(),
    "sort of rows": lambda x, **_: x.sort(1),
    "sort of long rows": lambda v, **_: v.view(128, -1).sort(1),
    "argsort of integers": lambda i, **_: i.argsort(),
    "topk": lambda v, **_: v.topk(1000),
    "topk of rows": lambda v, **_: v.view(128, -1).topk(50),
    "kthvalue": lambda x, **_: x.kthvalue(100),
    "median": lambda v, **_: v.median(),
    "quantile": lambda x, **_: x.quantile(0.9, 1),
    "unique": lambda i, **_: i.unique(return_inverse=True, return_counts=True),
    "unique_consecutive": lambda i, **_: i.unique_consecutive(),
    "nonzero": lambda i, **_: (i > 1000).nonzero(),
    "masked_select": lambda i, **_: i[i > 1000],
    "masked_scatter": lambda x, v, **_: x.masked_scatter(x > 0, v),
    "bincount": lambda i, **_: i.bincount(),
    "histc": lambda v, **_: v.detach().histc(100, -3, 3),
    "repeat_interleave": lambda i, **_: i.repeat_interleave(i % 4),
    "isin": lambda i, **_: torch.isin(i, i[:1000]),
    "searchsorted": lambda v, **_: torch.searchsorted(v.detach(), v.detach()),
    "randperm": lambda **_: torch.randperm(1 << 22, device="cuda"),
    "multinomial": lambda x, **_: x.detach().softmax(1).multinomial(1),
    "multinomial with replacement": lambda x, **_: x.detach().softmax(1).multinomial(64, True),
    "embedding": lambda x, i, **_: F.embedding(i[:16384], x),
    "embedding of a few": lambda h, i, **_: F.embedding(i[:1024], h),
    "embedding_bag": lambda x, i, **_: F.embedding_bag(i[:16384].view(-1, 16), x),
    "indexing": lambda x, i, **_: x[i[:8192]],
    "index_add": lambda x, i, **_: x.index_add(0, i[:4096], x),
    "index_put": lambda x, i, **_: x.index_put((i[:4096],), x, True),
    "scatter_reduce": lambda v, i, **_: v.scatter_reduce(0, i, v[: len(i)], "amax"),
    "layer_norm": lambda x, **_: F.layer_norm(x, [4096], x[0], x[1]),
    "layer_norm of short rows": lambda v, **_: F.layer_norm(v.view(-1, 64), [64], v[:64], v[:64]),
    "rms_norm": lambda h, **_: F.rms_norm(h, [4096], h[0]),
    "group_norm": lambda x, **_: F.group_norm(x.view(16, 256, 64, 64), 32, x[0, :256]),
    "instance_norm": lambda x, **_: F.instance_norm(x.view(16, 256, 64, 64)),
    "cross_entropy": lambda h, i, **_: F.cross_entropy(h, i[:4096], label_smoothing=0.1),
    "softmax": lambda h, **_: h.softmax(1, dtype=torch.float32),
    "dropout": lambda x, **_: F.dropout(x),
    "linear": lambda h, **_: F.linear(h, h, h[0]),
    "bmm": lambda h, **_: h.view(64, 512, 512) @ h.view(64, 512, 512),
    "int8 product": lambda x, **_: torch._int_mm(x.to(torch.int8), x.to(torch.int8).T),
    "cdist": lambda x, **_: torch.cdist(x[:, :64], x[:, :64]),
    "interpolate": lambda x, **_: F.interpolate(x.view(16, 16, 256, 256), 384, mode="bicubic"),
    "grid_sample": lambda x, **_: F.grid_sample(
        x.view(16, 16, 256, 256), x.view(16, -1, 512, 2), align_corners=False
    ),
    "max_pool": lambda x, **_: F.max_pool2d(x.view(16, 16, 256, 256), 3, 2),
    "adaptive_avg_pool": lambda x, **_: F.adaptive_avg_pool2d(x.view(16, 16, 256, 256), 7),
    "unfold": lambda x, **_: F.unfold(x.view(16, 16, 256, 256), 2),
    "stft": lambda v, **_: v.view(64, -1).stft(400, 160, window=v[:400], return_complex=True),
    "lgamma": lambda x, **_: x.lgamma(),
    "sine of doubles": lambda x, **_: x.double().sin(),
    "poisson": lambda x, **_: torch.poisson(x.detach().abs()),
    "matrix_exp": lambda x, **_: (x[:512, :512] / 512).matrix_exp(),
}


def assorted(_chance: Random, _count: int) -> Cases:
    def prepare(call: Callable[..., Any]) -> Call:
        x, h, v = floats(4096, 4096), floats(4096, 4096, dtype="bf16"), floats(1 << 24)
        return functools.partial(call, x=x, h=h, v=v, i=integers(4096, 1 << 16))

    return (({"name": name}, functools.partial(prepare, call)) for name, call in ASSORTED.items())


def convolved(kind: str, batch: int, inputs: int, outputs: int, size: int, **case: Any) -> int:
    axes = int(kind[-2])
    growth = case["stride"] ** axes if "Transpose" in kind else 1
    return int(batch * max(inputs, outputs * growth) * size**axes * (64 if axes == 1 else 1))


FAMILIES: dict[str, Callable[[Random, int], Cases]] = {
    "assorted": assorted,
    "attention": drawn(
        attention,
        lambda batch, heads, length, width, **_: batch * length * heads * max(width, length / 8),
        backend=("default", "default", "default", "FLASH_ATTENTION"),
        batch=(1, 2, 4, 16, 64),
        heads=(8, 16, 32),
        group=(1, 1, 4, 8),
        length=(128, 197, 512, 1000, 2048, 4096),
        width=(32, 64, 64, 80, 128, 128, 256),
        mode=("causal", "causal", "full", "mask", "dropout", "cross", "decode", "prefill"),
        dtype=("bf16", "fp16"),
    ),
    "recurrent": drawn(
        recurrent,
        lambda batch, length, hidden, layers, **_: 4 * batch * length * hidden * layers,
        cell=("LSTM", "LSTM", "GRU", "RNN", "projected"),
        batch=(1, 8, 32, 100, 256),
        length=(16, 50, 200, 512),
        inputs=(40, 128, 300, 1024),
        hidden=(64, 256, 650, 1024),
        layers=(1, 2, 3, 4),
        both_ways=(False, True),
        dropout=(0, 0.2),
        trains=(True, True, False),
        dtype=("fp32", "fp32", "fp16"),
    ),
    "fourier": drawn(
        fourier,
        lambda batch, length, axes, **_: 4 * batch * length**axes,
        kind=("fftn", "rfftn", "irfftn"),
        batch=(1, 16, 500, 8000),
        length=(32, 100, 224, 257, 400, 1024, 4096, 8191, 16000, 1 << 16, 1 << 20, 1_000_003),
        axes=(1, 1, 2, 3),
        dtype=("fp32", "fp32", "fp64"),
    ),
    "solver": drawn(
        solver,
        lambda batch, rows, tall, **_: 8 * batch * max(rows, 32) ** 2 * tall,
        kind=("cholesky", "qr", "svd", "svdvals", "eigh", "eigvalsh", "inv", "solve", "lu_factor"),
        batch=(1, 1, 1, 8, 200),
        rows=(3, 16, 100, 300, 1024, 2000),
        tall=(1, 1, 4),
        dtype=("fp32", "fp32", "fp64"),
    ),
    "ctc": drawn(
        ctc,
        lambda batch, length, classes, **_: batch * length * classes,
        batch=(1, 8, 32, 128),
        length=(300, 800, 1500),
        labels=(10, 60, 140),
        classes=(32, 500, 5000),
    ),
    "batch_norm": drawn(
        batch_norm,
        lambda batch, channels, size, **_: math.prod((batch, channels, size, size)),
        batch=(2, 32, 256),
        channels=(24, 64, 256, 2048),
        size=(7, 28, 112),
        last=(False, True),
        dtype=("fp32", "fp16", "bf16"),
    ),
    "other_convolution": drawn(
        other_convolution,
        convolved,
        kind=("Conv1d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"),
        batch=(1, 4, 32),
        inputs=(1, 4, 32, 80, 256, 512),
        outputs=(3, 32, 64, 256, 512),
        size=(8, 16, 32, 64, 96),
        kernel=(1, 2, 3, 3, 4),
        stride=(1, 2),
        dtype=("fp32", "fp16", "bf16"),
    ),
}
