"""The ten types, and NumPy arrays to and from the fields of messages."""

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = [np.dtype(name) for name in ("bool", "uint8", "int8", "int16", "int32", "int64")]
FLOATS = [np.dtype("float16"), BFLOAT16, np.dtype("float32"), np.dtype("float64")]
DTYPES = INTEGERS + FLOATS  # In the order of the protocol's Dtype, which starts at 1.
KIB, MIB, GIB = 2**10, 2**20, 2**30


def dtype_number(dtype):
    return DTYPES.index(np.dtype(dtype)) + 1


def tensor_type(dtype, shape):
    return {"dtype": dtype_number(dtype), "shape": list(shape)}


def type_of(array):
    return tensor_type(array.dtype, array.shape)


def to_data(array):
    return type_of(array) | {"raw": array.tobytes()}


def from_bytes(described, raw):
    """The array in `raw`, whose type is given by a TensorType or a TensorData."""
    return np.frombuffer(raw, DTYPES[described.dtype - 1]).reshape(tuple(described.shape))


def from_data(data):
    return from_bytes(data, data.raw)
