"""MATLAB's .mat files, as arrays by name."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.limits import require_memory
from mbrl_datasets.spaces import value_leaves
from mbrl_datasets.stores import Hdf5Store, open_hdf5

SIGNATURE = b"MATLAB "
_UNPACKING = 10  # times its size, as compressed logs usually grow


def read_matlab(path: Path) -> dict[str, NDArray[Any]]:
    """The numeric variables and struct fields that hold more than one value, with time down the rows."""
    from scipy.io import matlab

    require_memory(_UNPACKING * path.stat().st_size)
    if matlab.matfile_version(path)[0] < 2:
        variables = value_leaves(matlab.loadmat(path, simplify_cells=True, appendmat=False))
    else:  # version 7.3 is HDF5
        with open_hdf5(path) as file:
            store = Hdf5Store(file)
            names = [name for name in store.names if name[0] != "#" and store.declared(name)[1].kind in "fiub"]
            require_memory(sum(8 * int(np.prod(store.declared(name)[0])) for name in names))
            is_text = {name: store.attributes(name).get("MATLAB_class") in ("char", b"char") for name in names}
            variables = {name: np.squeeze(store.stored(name)[()]) for name in names if not is_text[name]}
    arrays = {name: value for name, value in variables.items() if isinstance(value, np.ndarray) and value.size > 1}
    return {
        name: array.T if array.shape[0] < array.shape[-1] else array
        for name, array in arrays.items()
        if array.dtype.kind in "fiub" and array.ndim <= 2
    }
