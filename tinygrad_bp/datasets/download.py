"""Downloading MNIST to the user's cache."""

import os
import sys
from pathlib import Path

from ..files import expanded

MNIST_URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"  # torchvision's mirror
MNIST_CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
}
TIMEOUT_SECONDS = 10  # of silence from the server, not for the whole download


def download_mnist() -> Path:
    """Fetch whichever MNIST files are missing from the cache or damaged, and return their folder."""
    import pooch  # slow to import

    folder = expanded(os.environ.get("TINYGRAD_BP_CACHE") or pooch.os_cache("tinygrad_bp")) / "mnist"
    cache = pooch.create(folder, MNIST_URL, registry=MNIST_CHECKSUMS)
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUT_SECONDS, chunk_size=1 << 16)
    callers_error = sys.exception()
    for name in MNIST_CHECKSUMS:
        try:
            cache.fetch(name, downloader=downloader)
        except (OSError, ValueError) as error:
            raise OSError(
                f"cannot download {MNIST_URL}{name} to {folder}: {_reason(error, callers_error)}. "
                "Check the network and retry, give the path of a copy of MNIST, or use the built-in digits"
            ) from None
    return folder


def _reason(error: BaseException, callers_error: BaseException | None) -> str:
    if not isinstance(error, OSError):
        return "the file that arrived has the wrong checksum"
    # The HTTP libraries wrap the plain reason, such as "Connection refused", in several layers.
    # Beneath those lies whatever unrelated error our caller was handling.
    while (inner := error.__cause__ or error.__context__) and inner is not callers_error:
        error = inner
    return str(error)
