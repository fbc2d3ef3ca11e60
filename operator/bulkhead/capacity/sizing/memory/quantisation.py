"""How many bits each matrix takes: a checkpoint's quantization_config, or a format named on the command line.

A format costs its bits and a share of each group's scale. Embeddings, norms, routers and image encoders stay in the
model's dtype, as do the modules that the checkpoint lists as left out.
"""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.files.fields import Fields


@dataclass(frozen=True)
class Format:
    name: str
    bits: Fraction
    padded: bool = False
    """MXFP4 kernels pad each expert to whole tiles."""


def _format(name: str, bits: int, group: int | None = None, per_group: int = 16) -> Format:
    return Format(name, bits + (Fraction(per_group, group) if group else Fraction()))


_FP8, _INT8, _INT4 = _format("fp8", 8), _format("int8", 8), _format("int4", 4, 128)
_NVFP4, _MXFP4 = _format("nvfp4", 4, 16, 8), Format("mxfp4", Fraction(17, 4), padded=True)
_NF4 = _format("nf4", 4, 64, 32)
_NAMED = {
    "fp8": _FP8,
    **dict.fromkeys(("int8", "w8a8", "w8a16"), _INT8),
    **dict.fromkeys(("int4", "w4a16", "gptq", "gptq_marlin"), _INT4),
    **dict.fromkeys(("awq", "awq_marlin"), _format("int4", 4, 128, 20)),
    "nvfp4": _NVFP4,
    "mxfp4": _MXFP4,
    "bitsandbytes": _NF4,
}
_CHOICES = "none, fp8, int8, int4, awq, gptq, nvfp4, mxfp4 or bitsandbytes"
_LEFT_OUT = ("ignore", "modules_to_not_convert", "ignored_layers", "exclude_modules", "llm_int8_skip_modules")
# Where checkpoints keep the decoder's layers.
_PREFIXES = ("model.", "language_model.model.", "model.language_model.")


class Modules:
    """A list of modules as checkpoints write it: dotted parts of a name, wildcards, and `re:` expressions."""

    def __init__(self, entries: Iterable[object]) -> None:
        texts = [str(each) for each in entries]
        self._plain = frozenset(texts)
        self._patterns = [
            re.compile(each[3:] if each.startswith("re:") else fnmatch.translate(each + "*"))
            for each in texts
            if each.startswith("re:") or "*" in each
        ]

    def hold(self, names: Sequence[str]) -> bool:
        for name in (prefix + each for each in names for prefix in _PREFIXES):
            parts = name.split(".")
            spans = (".".join(parts[start:end]) for end in range(len(parts) + 1) for start in range(end))
            if (self._plain and not self._plain.isdisjoint(spans)) or any(each.match(name) for each in self._patterns):
                return True
        return False


@dataclass(frozen=True)
class Quantisation:
    rules: tuple[tuple[Modules | None, Format], ...] = ()
    """The first rule that holds a module gives its format. None holds them all."""
    left_out: Modules | None = None
    fp8_cache: bool = False

    @property
    def name(self) -> str:
        return " and ".join(dict.fromkeys(each.name for _, each in self.rules))

    def format_of(self, names: Sequence[str]) -> Format | None:
        """`names` are the spellings of one module, from `layers.` on."""
        if not self.rules or (self.left_out and self.left_out.hold(names)):
            return None
        return next((each for modules, each in self.rules if modules is None or modules.hold(names)), None)


def _everywhere(each: Format) -> tuple[tuple[Modules | None, Format], ...]:
    return ((Modules(["experts"]) if each is _MXFP4 else None, each),)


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


def _stated(stated: Fields) -> Quantisation:
    fields = stated.within("quantization") if stated.get("quantization") else stated
    cache = fields.get("kv_cache_scheme") or fields.get("kv_cache_quant_algo")
    return Quantisation(
        _groups(fields.within("config_groups")) if fields.get("config_groups") else _everywhere(_method(fields)),
        Modules(fields.items(*_LEFT_OUT)),
        fp8_cache=cache.get("num_bits") == 8 if isinstance(cache, dict) else str(cache).lower() == "fp8",
    )


def _group_size(fields: Fields) -> int | None:
    """-1 stands for one scale a channel, which is too little to count."""
    return None if fields.get("group_size") == -1 else fields.optional("group_size", "q_group_size")


def _groups(groups: Fields) -> tuple[tuple[Modules | None, Format], ...]:
    rules = []
    for group in map(groups.within, groups.data):
        weights, targets = group.within("weights"), group.items("targets")
        if weights.data:
            bits, is_float = weights.size("num_bits", most=32), weights.word("type") == "float"
            per_group = 8 if is_float and bits == 4 else 16 + (bits if weights.flag("symmetric") is False else 0)
            each = _format(f"{'fp' if is_float else 'int'}{bits}", bits, _group_size(weights), per_group)
            rules.append((None if not targets or "Linear" in targets else Modules(targets), each))
    return tuple(sorted(rules, key=lambda rule: rule[0] is None))


def _method(fields: Fields) -> Format:
    method = fields.word("quant_algo", "quant_method")
    if method in ("gptq", "awq", "auto-round"):
        bits = fields.size("bits", "w_bit", most=32)
        return _format(f"int{bits}", bits, _group_size(fields), 16 + (bits if method == "awq" else 0))
    if method == "bitsandbytes":
        return _INT8 if fields.flag("load_in_8bit") else _NF4
    if method.startswith("fp8") or method == "fbgemm_fp8":
        return _FP8
    if method in _NAMED:
        return _NAMED[method]
    raise fields.error(
        "quant_method",
        f"Bulkhead does not know the format {values.quoted(method)}. Pass the nearest as --quantization: {_CHOICES}.",
    )
