"""List prices, from the table that ships in genai-prices."""

from contextlib import suppress
from functools import cache, lru_cache

lazy import genai_prices

from mlflow_prompteval.core import Usage

BATCH_PRICE_FACTOR = 0.5


@lru_cache(maxsize=4096)
def compute_cost(usage: Usage, model: str, provider_id: str, url: str) -> float | None:
    """Return the cost in dollars, or None if `model` is not in the table."""
    if (price := _get_model_price(model, provider_id, url)) is None:
        return None
    token_counts = genai_prices.Usage(
        input_tokens=usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
    )
    return float(price.calc_price(token_counts)["total_price"])


@cache
def _get_model_price(model: str, provider_id: str, url: str) -> genai_prices.types.ModelPrice | None:
    with suppress(LookupError):  # a gateway's own price takes precedence over the vendor's
        return genai_prices.calc_price(genai_prices.Usage(), model, provider_api_url=url).model_price
    with suppress(LookupError):
        return genai_prices.calc_price(genai_prices.Usage(), model, provider_id=provider_id).model_price
    return None
