"""What NVIDIA's driver reports, without initialising CUDA."""

import os


def get_cuda_version() -> int:
    """Return the latest major version of CUDA that the driver supports, or 0 without a driver."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return 0
    return int(pynvml.nvmlSystemGetCudaDriverVersion()) // 1000


def count_gpus() -> int:
    """Return the number of GPUs that this process may use."""
    import pynvml

    count, visible = pynvml.nvmlDeviceGetCount() if get_cuda_version() else 0, os.environ.get("CUDA_VISIBLE_DEVICES")
    return count if visible is None else min(count, len(set(visible.split(",")) - {"", "-1"}))
