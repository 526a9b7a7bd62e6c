"""The server's options. Each is also an environment variable: RDET2_MAX_BATCH and so on."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from rdet2 import sources
from rdet2.backends.base import BackendName, Device

MAX_BODY_BYTES = 64 * 2**20
MAX_BYTES_IN_FLIGHT = 8 * MAX_BODY_BYTES  # over all requests
MAX_IMAGES = 64  # in one request
MAX_JSON_VALUES = 2**20  # parsed, a value takes far more memory than its text


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="RDET2_", env_ignore_empty=True, frozen=True)

    models: Annotated[list[str], NoDecode, Field(min_length=1)] = [sources.DEFAULT]  # the first is the default
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    device: Device = "auto"
    backend: BackendName = "auto"
    max_batch: PositiveInt | None = None
    max_queue: PositiveInt = 128  # images a model has accepted and not yet answered
    max_megapixels: float = Field(default=256, gt=0, allow_inf_nan=False)  # decoded at once, over all requests
    timeout: PositiveFloat = 60  # seconds for an upload, and again for each image's answer
    api_key: Annotated[SecretStr, Field(min_length=1)] | None = None

    @field_validator("models", mode="before")
    @classmethod
    def _split(cls, models: str | list[str]) -> list[str]:
        """Commas or spaces separate the models, but a folder's name may hold spaces."""
        if not isinstance(models, str):
            return models
        parts = [part.strip() for part in models.split(",") if part.strip()]
        return [name for part in parts for name in ([part] if Path(part).is_dir() else part.split())]
