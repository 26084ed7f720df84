"""Which Triton is installed, and what is known of it.

The version is the module's own, since PyTorch's ROCm builds ship it as `triton-rocm` or
`pytorch-triton-rocm`.
"""

from occsweep.errors import MissingExtra

OLDEST = (3, 5)
NEWEST = (3, 9)  # the last whose source was read. Nothing is assumed of a later one's passes


def installed() -> tuple[int, int] | None:
    try:
        import triton
    except ModuleNotFoundError as error:
        if error.name != "triton":
            raise
        return None
    major, minor = triton.__version__.partition("+")[0].split(".")[:2]
    return int(major), int(minor)


def required() -> tuple[int, int]:
    version = installed()
    if version is None:
        raise MissingExtra(
            "this needs Triton. PyTorch's ROCm builds bring their own; without one of those,"
            " run `pip install triton`",
            name="triton",
        )
    if version < OLDEST:
        raise ImportError(
            f"this needs Triton {OLDEST[0]}.{OLDEST[1]} or later, not {version[0]}.{version[1]}"
        )
    return version


def caps_waves_per_eu() -> bool:
    """3.5 sets amdgpu-waves-per-eu to "N", a minimum, and later ones to "N,N" (make_llir)."""
    version = installed()
    return version is not None and (3, 6) <= version <= NEWEST
