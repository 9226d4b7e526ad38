"""Motion masks that agree between cameras, from SAM 2: it takes the key cameras' pictures for a short video."""

from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import cv2
import numpy as np
import torch

from splatworks.errors import SplatworksError

MODEL = "facebook/sam2.1-hiera-tiny"
_SIDE = 1024
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


def is_installed() -> bool:
    return find_spec("transformers") is not None


class Sam2:
    """A Segmenter. The weights come from the Hugging Face hub or its cache, as safetensors."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._model  # noqa: B018  # so that it is refused now if it cannot be loaded

    def __getstate__(self) -> dict[str, Any]:
        """A cluster's workers each load the weights for themselves."""
        return {"_device": self._device}

    @cached_property
    def _model(self) -> Any:
        try:
            from transformers import Sam2VideoModel

            model = Sam2VideoModel.from_pretrained(MODEL, use_safetensors=True)
        except (ImportError, OSError) as error:
            raise SplatworksError(
                f"SAM 2 ({MODEL}) cannot be loaded: {str(error).strip().splitlines()[0]} "
                "Run `pip install 'splatworks[sam]'` and allow the first download, or use --masks fusion."
            ) from None
        return model.to(self._device).eval()

    @torch.inference_mode()
    def __call__(self, pictures: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Every picture is shown twice: first with its mask as a prompt, and then to be segmented from all prompts."""
        from transformers import Sam2VideoInferenceSession

        if not any(mask.any() for mask in masks):
            return list(masks)
        # The library's processor needs torchvision, so pictures are prepared here.
        resized = np.array([cv2.resize(picture, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA) for picture in pictures])
        video = torch.from_numpy((resized / np.float32(255) - _MEAN) / _DEVIATION).permute(0, 3, 1, 2)
        session = Sam2VideoInferenceSession(
            torch.cat([video, video]), _SIDE, _SIDE, self._device, self._device, dtype=torch.float32,
            max_vision_features_cache_size=2 * len(video),
        )  # fmt: skip
        thing = session.obj_id_to_idx(1)
        for index, mask in enumerate(masks):
            if mask.any():
                prompt = cv2.resize(mask.astype(np.float32), (_SIDE, _SIDE)) > 0.5
                session.add_mask_inputs(thing, index, torch.from_numpy(prompt).float()[None, None])
                session.obj_with_new_inputs = [1]
                self._model(session, index)
                session.cache.cache_vision_features(len(video) + index, session.cache.get_vision_features(index))
        wholes = []
        for index, mask in enumerate(masks, len(video)):
            logits = self._model(session, index).pred_masks[0, 0].float().cpu().numpy()
            wholes.append(cv2.resize(logits, mask.shape[::-1]) > 0)
        return wholes
