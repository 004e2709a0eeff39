"""Colour augmentation of uint8 RGB images `[H, W, 3]`."""

import cv2
import numpy as np

GREY = np.array([0.299, 0.587, 0.114])
_IDENTITY = np.eye(3, 4)


def jitter_colour(
    image: np.ndarray, rng: np.random.Generator, strength: float, chance: float = 1.0
) -> np.ndarray:
    """Scales brightness, contrast and saturation within 1 ± `strength`, each by `chance`."""
    if not strength:
        return image
    changes = rng.uniform(-strength, strength, 3) * (rng.random(3) < chance)
    if not changes.any():
        return image
    brightness, contrast, saturation = (1 + changes).tolist()
    gain = brightness * contrast
    return recolour(image, gain * saturation, brightness - gain, gain * (1 - saturation))


def recolour(
    image: np.ndarray, own: float, mean: float, grey: float, offset: np.ndarray | float = 0.0
) -> np.ndarray:
    """Each uint8 RGB pixel as shares of itself, of the image's mean grey and of its own grey."""
    matrix = own * _IDENTITY
    matrix[:, :3] += grey * GREY
    matrix[:, 3] = offset + (mean and mean * (GREY @ cv2.mean(image)[:3]))
    return cv2.transform(image, matrix)


def shift_hue(image: np.ndarray, steps: int) -> np.ndarray:
    """Turns the hue of uint8 RGB by `steps` of 256 around the circle."""
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL)
    hsv += np.tile(np.array([steps % 256, 0, 0], np.uint8), (image.shape[1], 1))  # Row by row.
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)
