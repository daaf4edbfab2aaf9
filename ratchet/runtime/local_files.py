"""Fetches a Llama-architecture model's files and converts its weights for CTranslate2, without torch."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ratchet.errors import RatchetError
from ratchet.text import digest, shorten

_ELSEWHERE = "Serve it with Ollama, llama.cpp or vLLM and set agent.base_url."


class ModelFiles:
    """A model in a folder or on the Hugging Face hub."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.config = self.json("config.json")
        self._check_architecture()

    def find(self, file: str, *, required: bool = True) -> Path | None:
        folder = Path(self.name).expanduser()
        path = folder / file if folder.is_dir() else self._download(file)
        if path and path.is_file():
            return path
        if required:
            raise RatchetError(f"local:{self.name} has no {file}. Check the hub id or folder in agent.model.")
        return None

    def _download(self, file: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        try:
            if (cached := try_to_load_from_cache(self.name, file)) is not None:
                return Path(cached) if isinstance(cached, str) else None
            return Path(hf_hub_download(self.name, file))
        except errors.RemoteEntryNotFoundError:
            return None
        except (OSError, ValueError, errors.HfHubHTTPError) as error:
            raise RatchetError(
                f"Cannot get local:{self.name}: {shorten(str(error), 160)} "
                "Check the hub id or folder in agent.model, and the network."
            ) from None

    def json(self, file: str) -> dict[str, Any]:
        try:
            return dict(json.loads(Path(str(self.find(file))).read_bytes()))
        except (ValueError, TypeError) as error:
            raise RatchetError(f"{file} of local:{self.name} is damaged ({error}). Fetch it again.") from None

    def _check_architecture(self) -> None:
        config = self.config
        if config.get("architectures") != ["LlamaForCausalLM"]:
            found = ", ".join(config.get("architectures") or ["an unknown architecture"])
            raise RatchetError(
                f"local:{self.name} is {found}; only LlamaForCausalLM is embedded. {_ELSEWHERE}"
            )
        head = config["hidden_size"] // config["num_attention_heads"]
        unusual = [
            key
            for key in ("rope_scaling", "quantization_config", "attention_bias", "mlp_bias")
            if config.get(key)
        ]
        unusual += ["head_dim"] if (config.get("head_dim") or head) != head else []
        unusual += ["rope_scaling"] if self._rope().get("rope_type", "default") != "default" else []
        if unusual:
            raise RatchetError(f"local:{self.name} uses {unusual[0]}, which is not embedded. {_ELSEWHERE}")

    def _rope(self) -> dict[str, Any]:
        return dict(self.config.get("rope_parameters") or self.config)

    def _weight_files(self) -> list[Path]:
        if single := self.find("model.safetensors", required=False):
            return [single]
        shards = sorted(set(self.json("model.safetensors.index.json")["weight_map"].values()))
        return [Path(str(self.find(shard))) for shard in shards]

    def converted(self) -> Path:
        """The folder that CTranslate2 loads. It is made once and kept in the user's cache."""
        weights = self._weight_files()
        key = digest(
            [self.config, [(str(w.resolve()), w.stat().st_size, w.stat().st_mtime) for w in weights]]
        )
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ratchet"
        if not (cache / key).is_dir():
            cache.mkdir(parents=True, exist_ok=True)
            partial = Path(tempfile.mkdtemp(dir=cache))
            try:
                self._convert(_tensors(weights), partial)
                partial.rename(cache / key)
            except (OSError, KeyError, ValueError) as error:
                if not (cache / key).is_dir():  # else another process got there first
                    raise RatchetError(f"Cannot convert local:{self.name} into {cache}: {error!r}.") from None
            finally:
                shutil.rmtree(partial, ignore_errors=True)
        return cache / key

    def _convert(self, tensors: dict[str, Callable[[], NDArray[np.float32]]], folder: Path) -> None:
        from ctranslate2.specs import Activation, TransformerDecoderModelSpec

        def weight(name: str) -> NDArray[np.float32]:
            return tensors[f"{name}.weight"]()

        config = self.config
        heads, shared_heads = config["num_attention_heads"], config.get("num_key_value_heads")
        spec = TransformerDecoderModelSpec.from_config(
            config["num_hidden_layers"],
            heads,
            activation=Activation.SWISH,
            ffn_glu=True,
            rms_norm=True,
            rotary_dim=0,
            rotary_interleave=False,
            rotary_base=self._rope().get("rope_theta", 10_000),
            num_heads_kv=None if shared_heads == heads else shared_heads,
        )
        decoder = spec.decoder
        decoder.scale_embeddings = False
        decoder.embeddings.weight = weight("model.embed_tokens")
        decoder.projection.weight = (
            weight("lm_head") if "lm_head.weight" in tensors else decoder.embeddings.weight
        )
        decoder.layer_norm.gamma = weight("model.norm")
        for number, layer in enumerate(decoder.layer):
            at = f"model.layers.{number}"
            attention, ffn = layer.self_attention, layer.ffn
            attention.layer_norm.gamma = weight(f"{at}.input_layernorm")
            attention.linear[0].weight = np.concatenate([weight(f"{at}.self_attn.{p}_proj") for p in "qkv"])
            attention.linear[1].weight = weight(f"{at}.self_attn.o_proj")
            ffn.layer_norm.gamma = weight(f"{at}.post_attention_layernorm")
            ffn.linear_0.weight = weight(f"{at}.mlp.gate_proj")
            ffn.linear_0_noact.weight = weight(f"{at}.mlp.up_proj")
            ffn.linear_1.weight = weight(f"{at}.mlp.down_proj")
        # The engine's tokens are the ids as text, so it needs nothing from the tokenizer.
        spec.register_vocabulary([str(i) for i in range(config["vocab_size"])])
        spec.config.bos_token = spec.config.eos_token = spec.config.unk_token = "0"
        spec.config.layer_norm_epsilon = config.get("rms_norm_eps", 1e-6)
        spec.validate()
        spec.optimize(quantization="float32")
        spec.save(str(folder))


def _tensors(files: list[Path]) -> dict[str, Callable[[], NDArray[np.float32]]]:
    """Readers for each tensor. The safetensors package cannot give bfloat16 to NumPy."""

    def reader(data: NDArray[np.uint8], entry: dict[str, Any]) -> Callable[[], NDArray[np.float32]]:
        def read() -> NDArray[np.float32]:
            start, end = entry["data_offsets"]
            values = np.asarray(data[start:end]).view(
                {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}[entry["dtype"]]
            )
            if entry["dtype"] == "BF16":
                values = (values.astype(np.uint32) << 16).view(np.float32)
            return values.astype(np.float32, copy=False).reshape(entry["shape"])

        return read

    tensors: dict[str, Callable[[], NDArray[np.float32]]] = {}
    for file in files:
        data = np.memmap(file, np.uint8, "r")
        end = 8 + int.from_bytes(data[:8].tobytes(), "little")
        tensors |= {
            name: reader(data[end:], entry) for name, entry in json.loads(data[8:end].tobytes()).items()
        }
    return tensors
