"""Keeping NumPy's threads out of torch's way."""

from contextlib import AbstractContextManager

from threadpoolctl import ThreadpoolController


def quiet_numpy() -> AbstractContextManager:
    """OpenBLAS's threads spin after each small product, which halves the speed of the torch calls between them."""
    return ThreadpoolController().select(internal_api="openblas").limit(limits=1)
