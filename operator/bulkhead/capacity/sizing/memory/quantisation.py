"""How many bits each matrix takes: a checkpoint's quantization_config, or a format named on the command line.

A format costs its bits and a share of each group's scale. Embeddings, norms, routers and image encoders stay in the
model's dtype, as do the modules that the checkpoint lists as left out.
"""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache

from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.files.fields import Fields


@dataclass(frozen=True)
class Encoding:
    """How a quantised matrix is stored."""

    name: str
    bits: Fraction
    padded: bool = False
    """MXFP4 kernels pad each expert to whole tiles."""
    block: int | None = None
    """The side of the square of weights that share a scale."""
    group: int | None = None
    """The integer weights of one row that share a scale."""


def _format(name: str, bits: int, group: int | None = None, per_group: int = 16) -> Encoding:
    scales = Fraction(per_group, group) if group else Fraction()
    return Encoding(name, bits + scales, group=group if name.startswith("int") else None)


_FP8, _INT8, _INT4 = _format("fp8", 8), _format("int8", 8), _format("int4", 4, 128)
_NVFP4, _MXFP4 = _format("nvfp4", 4, 16, 8), Encoding("mxfp4", Fraction(17, 4), padded=True)
_NF4 = _format("nf4", 4, 64, 32)
_NAMED = {
    "fp8": _FP8,
    **dict.fromkeys(("int8", "w8a8", "w8a16"), _INT8),
    **dict.fromkeys(("int4", "w4a16", "gptq", "gptq_marlin"), _INT4),
    **dict.fromkeys(("awq", "awq_marlin"), _format("int4", 4, 128, 20)),
    **dict.fromkeys(("nvfp4", "w4a16_nvfp4"), _NVFP4),
    "mxfp8": _format("mxfp8", 8, 32, 8),
    "mxfp4": _MXFP4,
    "bitsandbytes": _NF4,
}
_CHOICES = "none, fp8, int8, int4, awq, gptq, nvfp4, mxfp4 or bitsandbytes"
_LEFT_OUT = ("ignore", "modules_to_not_convert", "ignored_layers", "exclude_modules", "llm_int8_skip_modules")
# Where checkpoints keep the decoder's layers.
_PREFIXES = ("model.", "language_model.model.", "model.language_model.", "backbone.")


class Modules:
    """A list of modules as checkpoints write it: dotted parts of a name, wildcards, and `re:` expressions."""

    def __init__(self, entries: Iterable[object]) -> None:
        texts = [str(entry) for entry in entries]
        self._plain = frozenset(texts)
        self._patterns = [
            re.compile(text[3:] if text.startswith("re:") else fnmatch.translate(text + "*"))
            for text in texts
            if text.startswith("re:") or "*" in text
        ]

    def hold(self, names: Sequence[str]) -> bool:
        for name in (prefix + module for module in names for prefix in _PREFIXES):
            parts = name.split(".")
            spans = (".".join(parts[start:end]) for end in range(len(parts) + 1) for start in range(end))
            if (self._plain and not self._plain.isdisjoint(spans)) or any(
                pattern.match(name) for pattern in self._patterns
            ):
                return True
        return False


@dataclass(frozen=True)
class Quantisation:
    """Which modules of a checkpoint are stored in which format."""

    rules: tuple[tuple[Modules | None, Encoding], ...] = ()
    """The first rule that holds a module gives its format. None holds them all."""
    left_out: Modules | None = None
    fp8_cache: bool = False

    @property
    def name(self) -> str:
        return " and ".join(dict.fromkeys(stored.name for _, stored in self.rules))


@lru_cache(maxsize=8192)
def format_of(quantisation: Quantisation, names: tuple[str, ...]) -> Encoding | None:
    """`names` are the spellings of one module, from `layers.` on."""
    if quantisation.left_out and quantisation.left_out.hold(names):
        return None
    return next((stored for modules, stored in quantisation.rules if modules is None or modules.hold(names)), None)


def _everywhere(stored: Encoding) -> tuple[tuple[Modules | None, Encoding], ...]:
    return ((Modules(["experts"]) if stored is _MXFP4 else None, stored),)


def choose(stated: Fields | None, named: str | None) -> Quantisation:
    """The checkpoint's own format, unless the user names another."""
    name = (named or "").strip().lower()
    if name == "none":
        return Quantisation()
    if stated and (not name or stated.word("quant_method") == name.removesuffix("_marlin")):
        try:
            return _stated(stated)
        except re.error as error:
            raise stated.document.error(
                f"a module pattern is not a regular expression: {error}.", stated.path
            ) from None
    if name and name not in _NAMED:
        raise BulkheadError(f"--quantization {values.quoted(named)} does not say how many bits. Use {_CHOICES}.")
    return Quantisation(_everywhere(_NAMED[name])) if name else Quantisation()


def of_deepseek_v4(stated: Fields, expert_dtype: str) -> Quantisation:
    """Its quantization_config says FP8, which holds for all but the experts."""
    four_bits = _NVFP4 if stated.word("moe_quant_algo") == "nvfp4" else _MXFP4
    experts = ((Modules(["experts"]), four_bits),) if expert_dtype == "fp4" else ()
    return Quantisation((*experts, (None, _blocked(_FP8, stated))), fp8_cache=True)


def _rules(fields: Fields) -> tuple[tuple[Modules | None, Encoding], ...]:
    if (layers := fields.within("quantized_layers")).data:  # ModelOpt's mixed precision lists every module.
        modules = defaultdict(list)
        for name in layers.data:
            modules[_method(layers.within(name))].append(name)
        return tuple((Modules(names), stored) for stored, names in modules.items())
    return _groups(fields.within("config_groups")) if fields.get("config_groups") else _everywhere(_method(fields))


def _blocked(stored: Encoding, fields: Fields) -> Encoding:
    for name in ("weight_block_size", "block_structure"):
        if sides := fields.items(name):
            if not all(isinstance(side, int) and side > 0 for side in sides):
                raise fields.error(name, "expected whole numbers, like [128, 128].")
            return replace(stored, name=f"block-{stored.name}", block=max(sides))
    return stored


def _stated(stated: Fields) -> Quantisation:
    fields = stated.within("quantization") if stated.get("quantization") else stated
    cache = fields.get("kv_cache_scheme") or fields.get("kv_cache_quant_algo")
    return Quantisation(
        _rules(fields),
        Modules(fields.items(*_LEFT_OUT)),
        fp8_cache=cache.get("num_bits") == 8 if isinstance(cache, dict) else str(cache).lower() == "fp8",
    )


def _group_size(fields: Fields) -> int | None:
    """-1 stands for one scale a channel, which is too little to count."""
    return None if fields.get("group_size") == -1 else fields.optional("group_size", "q_group_size")


def _groups(groups: Fields) -> tuple[tuple[Modules | None, Encoding], ...]:
    rules = []
    for group in map(groups.within, groups.data):
        weights, targets = group.within("weights"), group.items("targets")
        if weights.data:
            bits, is_float = weights.size("num_bits", most=32), weights.word("type") == "float"
            per_group = 8 if is_float and bits == 4 else 16 + (bits if weights.flag("symmetric") is False else 0)
            stored = _format(f"{'fp' if is_float else 'int'}{bits}", bits, _group_size(weights), per_group)
            rules.append((None if not targets or "Linear" in targets else Modules(targets), _blocked(stored, weights)))
    return tuple(sorted(rules, key=lambda rule: rule[0] is None))


def _method(fields: Fields) -> Encoding:
    method = fields.word("quant_algo", "quant_method")
    if method in ("gptq", "awq", "auto-round"):
        bits = fields.size("bits", "w_bit", most=32)
        return _format(f"int{bits}", bits, _group_size(fields), 16 + (bits if method == "awq" else 0))
    if method == "bitsandbytes":
        return _INT8 if fields.flag("load_in_8bit") else _NF4
    if method.startswith("fp8") or method == "fbgemm_fp8":
        return _blocked(_FP8, fields)
    if method in _NAMED:
        return _NAMED[method]
    raise fields.error(
        "quant_method",
        f"Bulkhead does not know the format {values.quoted(method)}. Pass the nearest as --quantization: {_CHOICES}.",
    )
