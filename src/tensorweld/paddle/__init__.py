"""Paddle Inference's interface: `import tensorweld.paddle as paddle_infer`. It does not import Paddle."""

from tensorweld.paddle.config import Config, PlaceType, PrecisionType
from tensorweld.paddle.predictor import (
    DataType,
    Predictor,
    PredictorPool,
    Tensor,
    create_predictor,
    get_num_bytes_of_data_type,
)

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_version",
]


def get_version() -> str:
    """Scripts parse this for the Paddle whose rules are followed."""
    return "version: 3.3.1\ncommit: tensorweld\nbranch: HEAD\n"
