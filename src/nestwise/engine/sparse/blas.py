"""SciPy's BLAS and LAPACK, callable from kernels on parts of an array.

Each matrix is a one-dimensional view that begins at its first entry, in Fortran's order, with its stride. The routines
take every argument by address, so ``cell`` is an array for them from ``new_cell``, which the caller keeps.
"""

from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import get_cython_function_address

from nestwise.arrays import Floats
from nestwise.engine.numerics.compiled import subkernel

LOWER, LEFT, RIGHT, PLAIN, TRANSPOSED = map(ord, "LLRNT")
Cell = Any


def _routine(library: str, name: str, n_arguments: int) -> Any:
    """Linked by name and not by address, so that the kernels that call it can be cached."""
    add_symbol(f"nestwise_{name}", get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    return types.ExternalFunction(f"nestwise_{name}", types.void(*[types.voidptr] * n_arguments))


_potrf = _routine("lapack", "dpotrf", 5)
_potri = _routine("lapack", "dpotri", 5)
_trsm = _routine("blas", "dtrsm", 11)
_syrk = _routine("blas", "dsyrk", 10)
_symm = _routine("blas", "dsymm", 12)
_gemm = _routine("blas", "dgemm", 13)


@subkernel
def new_cell() -> Cell:
    """Room for letters and for sizes, and the numbers 0, 1 and −1."""
    return np.zeros(4, np.uint8), np.zeros(6, np.int32), np.array([0.0, 1.0, -1.0])


@subkernel
def _filled(cell: Cell, letters: Any, sizes: Any) -> Any:
    own_letters, own_sizes, _ = cell
    for place in range(4):
        own_letters[place] = letters[place]
    for place in range(6):
        own_sizes[place] = sizes[place]
    c = own_letters.ctypes, own_letters[1:].ctypes, own_letters[2:].ctypes, own_letters[3:].ctypes
    n = own_sizes
    return c, (n.ctypes, n[1:].ctypes, n[2:].ctypes, n[3:].ctypes, n[4:].ctypes, n[5:].ctypes)


@subkernel
def cholesky(cell: Cell, size: int, a: Floats, stride: int) -> bool:
    """Overwrite A with L. False if A is not positive definite."""
    c, n = _filled(cell, (LOWER, 0, 0, 0), (0, size, stride, 0, 0, 0))
    _potrf(c[0], n[1], a.ctypes, n[2], n[0])
    return cell[1][0] == 0


@subkernel
def invert(cell: Cell, size: int, a: Floats, stride: int) -> None:
    """Overwrite L with the lower half of (L L')⁻¹."""
    c, n = _filled(cell, (LOWER, 0, 0, 0), (0, size, stride, 0, 0, 0))
    _potri(c[0], n[1], a.ctypes, n[2], n[0])


@subkernel
def divide(cell: Cell, how: int, shape: Any, b: Floats, b_stride: int, factor: Floats, stride: int) -> None:
    """B ← B L⁻¹, or B L⁻ᵀ."""
    c, n = _filled(cell, (RIGHT, LOWER, how, PLAIN), (shape[0], shape[1], stride, b_stride, 0, 0))
    _trsm(c[0], c[1], c[2], c[3], n[0], n[1], cell[2][1:].ctypes, factor.ctypes, n[2], b.ctypes, n[3])


@subkernel
def square(cell: Cell, shape: Any, a: Floats, stride: int, out: Floats) -> None:
    """The lower half of A A', into a matrix without gaps."""
    c, n = _filled(cell, (LOWER, PLAIN, 0, 0), (shape[0], shape[1], stride, 0, 0, 0))
    _syrk(c[0], c[1], n[0], n[1], cell[2][1:].ctypes, a.ctypes, n[2], cell[2].ctypes, out.ctypes, n[0])


@subkernel
def minus_symmetric_times(cell: Cell, shape: Any, a: Floats, b: Floats, out: Floats, stride: int) -> None:
    """−A B, from the lower half of A. Neither A nor B has gaps."""
    c, n = _filled(cell, (LEFT, LOWER, 0, 0), (shape[0], shape[1], stride, 0, 0, 0))
    _symm(c[0], c[1], n[0], n[1], cell[2][2:].ctypes, a.ctypes, n[0], b.ctypes, n[0], cell[2].ctypes, out.ctypes, n[2])


@subkernel
def subtract_product(cell: Cell, how: Any, shape: Any, a: Floats, b: Floats, out: Floats, strides: Any) -> None:
    """C ← C − A B, either perhaps transposed. ``shape`` is that of C, and then the length of the sums."""
    c, n = _filled(cell, (how[0], how[1], 0, 0), (shape[0], shape[1], shape[2], strides[0], strides[1], strides[2]))
    one, minus_one = cell[2][1:].ctypes, cell[2][2:].ctypes
    _gemm(c[0], c[1], n[0], n[1], n[2], minus_one, a.ctypes, n[3], b.ctypes, n[4], one, out.ctypes, n[5])
