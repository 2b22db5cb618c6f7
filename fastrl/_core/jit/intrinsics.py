"""Single machine operations that Python cannot spell."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastrl._core.jit.spans import INT, call, on_gpu


@intrinsic
def mul_no_fma(typing: Any, left: Any, right: Any) -> Any:
    """Multiply and round. CUDA would fuse `a * b + c`, and its tables would differ from a CPU's."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if on_gpu(context):
            return call(builder, "llvm.nvvm.mul.rn.d", ir.DoubleType(), *values)
        return builder.fmul(*values)

    return types.float64(types.float64, types.float64), emit


@intrinsic
def select(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Choose without a branch, for a condition that the CPU cannot predict."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        choice = builder.select(*values)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    kind = typing.unify_types(types.unliteral(if_true), types.unliteral(if_false))
    return kind(types.boolean, kind, kind), emit


@intrinsic
def in_register(typing: Any, number: Any) -> Any:
    """Pass an integer on, and keep LLVM from putting off the load that gives it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if on_gpu(context):
            return values[0]
        return builder.asm(ir.FunctionType(INT, [INT]), "", "=r,0", values, side_effect=False)

    return types.int64(types.int64), emit


@intrinsic
def blend(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """`select` for floats. x86 has a branch-free choice of floats only for vectors."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if on_gpu(context) or "+sse4.1" not in context.codegen().magic_tuple()[2]:
            return builder.select(*values)
        sign = builder.bitcast(builder.sext(values[0], INT), ir.DoubleType())
        pair = ir.VectorType(ir.DoubleType(), 2)
        blank = pair(ir.Undefined)
        pairs = [
            builder.insert_element(blank, each, INT(0)) for each in (values[2], values[1], sign)
        ]
        return builder.extract_element(
            call(builder, "llvm.x86.sse41.blendvpd", pair, *pairs), INT(0)
        )

    return types.float64(types.boolean, types.float64, types.float64), emit


@intrinsic
def unlikely(typing: Any, condition: Any) -> Any:
    """Pass a condition on, and keep the code that it guards out of the hot path's registers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return call(builder, "llvm.expect.i1", cgutils.bool_t, values[0], cgutils.false_bit)

    return types.boolean(types.boolean), emit


@intrinsic
def rounded_like(typing: Any, span: Any, value: Any) -> Any:
    """Round a number to the type of a span's elements."""
    return span.dtype(span, span.dtype), lambda context, builder, signature, values: values[1]


@intrinsic
def wide_product(typing: Any, left: Any, right: Any) -> Any:
    """Return the high and low halves of an unsigned 128-bit product."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if on_gpu(context):
            high = call(builder, "llvm.nvvm.mulhi.ull", INT, *values)
        else:
            product = builder.mul(*(builder.zext(value, ir.IntType(128)) for value in values))
            high = builder.trunc(builder.lshr(product, product.type(64)), INT)
        return context.make_tuple(builder, signature.return_type, [high, builder.mul(*values)])

    return types.Tuple([types.int64, types.uint64])(types.uint64, types.uint64), emit


@intrinsic
def low_half(typing: Any, bits: Any) -> Any:
    """Return the low 32 bits as a signed integer, which mixes safely with others."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.and_(values[0], INT(2**32 - 1))

    return types.int64(types.uint64), emit


@intrinsic
def float_bits(typing: Any, number: Any) -> Any:
    """Return the bits of a float32, less its sign."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.zext(builder.bitcast(values[0], cgutils.int32_t), INT)
        return builder.and_(bits, INT(2**31 - 1))

    return types.int64(types.float32), emit


@intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    """Count the set bits."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return types.int64(types.int64), emit


@intrinsic
def nth_bit(typing: Any, bits: Any, n: Any) -> Any:
    """Return the position of the set bit that has `n` set bits below it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits, n = values
        if _has_fast_deposit(context):
            bits = call(builder, "llvm.x86.bmi.pdep.64", INT, builder.shl(INT(1), n), bits)
        else:
            left = cgutils.alloca_once(builder, INT)
            builder.store(bits, left)
            with cgutils.for_range(builder, n):
                bits = builder.load(left)
                builder.store(builder.and_(bits, builder.sub(bits, INT(1))), left)
            bits = builder.load(left)
        return builder.cttz(bits, cgutils.true_bit)

    return types.int64(types.int64, types.int64), emit


@intrinsic
def pick_of_eight(typing: Any, bits: Any, share: Any) -> Any:
    """Return the position of the set bit, among 8, that lies a `share` of 2^32 through them.

    It has no loop, which the threads of a GPU would leave at different times.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = cgutils.int32_t
        spread = builder.trunc(values[0], word)  # to a bit in each nibble
        for shift, kept in (12, 0x000F000F), (6, 0x03030303), (3, 0x11111111):
            spread = builder.and_(builder.or_(spread, builder.shl(spread, word(shift))), word(kept))
        counts, tops = builder.mul(spread, word(0x11111111)), word(0x88888888)  # running counts
        total = builder.zext(builder.lshr(counts, word(28)), INT)
        skip = builder.trunc(builder.lshr(builder.mul(values[1], total), INT(32)), word)
        passed = builder.sub(builder.add(builder.mul(skip, word(0x11111111)), tops), counts)
        return builder.zext(builder.ctpop(builder.and_(passed, tops)), INT)

    return types.int64(types.int64, types.int64), emit


@intrinsic
def is_gpu(typing: Any) -> Any:
    """Say whether this is CUDA code."""
    return types.boolean(), lambda context, *_: cgutils.bool_t(on_gpu(context))


@intrinsic
def read_constant(typing: Any, constant: Any, index: Any) -> Any:
    """Read a global array of small unsigned integers, without the test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(constant)(context, builder, values[0]).data
        return builder.zext(builder.load(builder.gep(data, [values[1]])), INT)

    return types.int64(constant, types.int64), emit


@intrinsic
def as_pointer(typing: Any, address: Any) -> Any:
    """Return an address as the pointer that `numba.carray` takes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), emit


@intrinsic(prefer_literal=True)
def stack_bytes(typing: Any, n_bytes: Any) -> Any:
    """Return bytes on the stack, as allocating an array would take a tenth of a small update."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = cgutils.alloca_once(builder, INT, n_bytes.literal_value // 8 + 1)
        return builder.bitcast(words, cgutils.voidptr_t)

    return types.voidptr(n_bytes), emit


def _has_fast_deposit(context: Any) -> bool:
    if on_gpu(context):
        return False
    _, cpu, features = context.codegen().magic_tuple()
    return "+bmi2" in features and cpu not in ("bdver4", "znver1", "znver2")  # microcoded there
