"""LLVM code for the scheduler's loops, written as vectors, with their own exp and log."""

import itertools
import math
import struct
import threading
from collections.abc import Iterator, Sequence
from functools import cache

import llvmlite.binding as llvm

from bridge.engines.native.compiler.execution.schedule import (
    BROADCAST,
    CONTIGUOUS,
    SCALAR_MAP,
    VECTOR_SUM,
    VECTOR_WIDTH,
)
from bridge.engines.native.compiler.ir.operations import Op

type Signature = tuple[int, ...]
type _Value = str | float

_ARITHMETIC = {
    Op.TIMES: "fmul",
    Op.MULTIPLY: "fmul",
    Op.PLUS: "fadd",
    Op.ADD: "fadd",
    Op.DIVIDE: "fdiv",
}
_COMPARISONS = {Op.LESS: "olt", Op.LESS_EQUAL: "ole", Op.EQUAL: "oeq"}
_INTRINSICS = {Op.SQRT: "sqrt", Op.ABS: "fabs", Op.FLOOR: "floor"}
_UNARY = {*_INTRINSICS, Op.SQUARE, Op.DETACH, Op.CUT, Op.EXP, Op.LOG, Op.LOG1P}
# The first has 21 trailing zero bits, so that its product with an exponent is exact.
_LOG_TWO_HIGH, _LOG_TWO_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_ROUNDING_SHIFT = 1.5 * 2**52  # Adding it leaves the nearest integer in the low bits.
_MAX_EXPONENT, _MIN_EXPONENT = 709.78, -707.0

_addresses: dict[Signature, int] = {}
_lock, _serial_numbers = threading.Lock(), itertools.count()


def _get_bits(value: float) -> int:
    return int(struct.unpack("q", struct.pack("d", value))[0])


class _LoopWriter:
    """Writes one loop's body, which reads its addresses from the stream at %cursor."""

    def __init__(self, width: int) -> None:
        self.width, self.word_count = width, 0
        self.lines: list[str] = []
        self.real, self.integer, self.mask = (f"<{width} x {t}>" for t in ("double", "i64", "i1"))

    def emit(self, instruction: str) -> str:
        self.lines.append(f"%v{len(self.lines)} = {instruction}")
        return f"%v{len(self.lines) - 1}"

    def format_value(self, value: _Value) -> str:
        if isinstance(value, str):
            return value
        return f"splat (double 0x{_get_bits(value) % 2**64:016X})"

    def combine(self, instruction: str, a: _Value, b: _Value) -> str:
        return self.emit(
            f"{instruction} {self.real} {self.format_value(a)}, {self.format_value(b)}"
        )

    def multiply_add(self, a: _Value, b: _Value, c: _Value) -> str:
        return self.combine("fadd contract", self.combine("fmul contract", a, b), c)

    def select(
        self, predicate: str, a: _Value, b: _Value, if_true: _Value, if_false: _Value
    ) -> str:
        mask = self.combine(f"fcmp {predicate}", a, b)
        first, second = self.format_value(if_true), self.format_value(if_false)
        return self.emit(f"select {self.mask} {mask}, {self.real} {first}, {self.real} {second}")

    def transform_bits(self, x: str, *steps: tuple[str, int | str]) -> str:
        """Apply integer instructions, each with its second operand, to the bits of `x`."""
        bits = self.emit(f"bitcast {self.real} {x} to {self.integer}")
        for instruction, operand in steps:
            operand = operand if isinstance(operand, str) else f"splat (i64 {operand})"
            bits = self.emit(f"{instruction} {self.integer} {bits}, {operand}")
        return self.emit(f"bitcast {self.integer} {bits} to {self.real}")

    def evaluate_polynomial(self, x: str, coefficients: Sequence[_Value]) -> _Value:
        """Use Estrin's scheme, whose short dependency chains overlap."""
        if len(coefficients) == 1:
            return coefficients[0]
        pairs = [
            self.multiply_add(coefficients[k + 1], x, coefficients[k])
            if k + 1 < len(coefficients)
            else coefficients[k]
            for k in range(0, len(coefficients), 2)
        ]
        return self.evaluate_polynomial(self.combine("fmul", x, x), pairs)

    def compute_exp(self, x: str) -> str:
        """Use 2^k exp(r) with |r| <= log(2) / 2. Results under 1e-307 are 0."""
        shifted = self.multiply_add(x, 1 / math.log(2), _ROUNDING_SHIFT)
        k = self.combine("fsub", shifted, _ROUNDING_SHIFT)
        r = self.multiply_add(k, -_LOG_TWO_LOW, self.multiply_add(k, -_LOG_TWO_HIGH, x))
        series = self.evaluate_polynomial(r, [2 / math.factorial(n) for n in range(13)])
        half_power = self.transform_bits(shifted, ("add", 1022), ("shl", 52))
        result = self.select("olt", x, _MIN_EXPONENT, 0.0, self.combine("fmul", series, half_power))
        return self.select("ogt", x, _MAX_EXPONENT, math.inf, result)

    def compute_log_ratio(self, excess: str) -> str:
        """Return log(1 + excess), as 2 atanh(s), for 1 + excess between sqrt(1/2) and sqrt(2)."""
        s = self.combine("fdiv", excess, self.combine("fadd", excess, 2.0))
        coefficients = [2 / (2 * n + 1) for n in range(10)]
        return self.combine(
            "fmul", s, self.evaluate_polynomial(self.combine("fmul", s, s), coefficients)
        )

    def compute_log(self, x: str) -> str:
        """Use k log(2) + log(m). A subnormal x counts as about 1e-308."""
        root_half = _get_bits(0.5**0.5)
        offset = ("add", _get_bits(1.0) - root_half)
        mantissa = self.transform_bits(x, offset, ("and", 2**52 - 1), ("add", root_half))
        exponent = self.transform_bits(x, offset, ("lshr", 52), ("or", _get_bits(2.0**52)))
        k = self.combine("fsub", exponent, 2.0**52 + 1023)
        ratio = self.compute_log_ratio(self.combine("fsub", mantissa, 1.0))
        result = self.select("olt", x, math.inf, self.multiply_add(k, math.log(2), ratio), x)
        return self.select("ogt", x, 0.0, result, self.select("oeq", x, 0.0, -math.inf, math.nan))

    def compute_log1p(self, x: str) -> str:
        total = self.combine("fadd", x, 1.0)
        error = self.combine("fsub", x, self.combine("fsub", total, 1.0))
        correction = self.select("one", error, 0.0, self.combine("fdiv", error, total), 0.0)
        return self.combine("fadd", self.compute_log(total), correction)

    def compute_softplus(self, x: str, exponential: str) -> str:
        """Use that `exponential` is between 0 and 1, so that one halving reduces its range."""
        limit, halved = 2**0.5 - 1, self.multiply_add(exponential, 0.5, -0.5)
        ratio = self.compute_log_ratio(self.select("ogt", exponential, limit, halved, exponential))
        offset = self.select("ogt", exponential, limit, math.log(2), 0.0)
        return self.combine(
            "fadd", ratio, self.combine("fadd", self.select("ogt", x, 0.0, x, 0.0), offset)
        )

    def load_leaf(self, mode: int) -> str:
        vector = "poison"
        for lane in range(1 if mode in (BROADCAST, CONTIGUOUS) else self.width):
            word = self.emit(f"getelementptr i32, ptr %cursor, i64 {self.word_count}")
            address = self.emit(f"zext i32 {self.emit(f'load i32, ptr {word}')} to i64")
            cell = self.emit(f"getelementptr double, ptr %memory, i64 {address}")
            self.word_count += 1
            if mode == CONTIGUOUS:
                return self.emit(f"load {self.real}, ptr {cell}, align 8")
            value = self.emit(f"load double, ptr {cell}")
            vector = self.emit(f"insertelement {self.real} {vector}, double {value}, i32 {lane}")
        if mode != BROADCAST:
            return vector
        lanes = f"<{self.width} x i32> zeroinitializer"
        return self.emit(f"shufflevector {self.real} {vector}, {self.real} poison, {lanes}")

    def write_tree(self, tokens: Iterator[int]) -> str:
        if (token := next(tokens)) < 0:
            return self.load_leaf(token)
        op = Op(token)
        arity = 1 if op in _UNARY else 3 if op == Op.SELECT else 2
        a, *others = (self.write_tree(tokens) for _ in range(arity))
        if op in _ARITHMETIC:
            return self.combine(f"{_ARITHMETIC[op]} contract", a, *others)
        if op in _COMPARISONS:
            return self.select(_COMPARISONS[op], a, others[0], 1.0, 0.0)
        if op in _INTRINSICS:
            name = f"llvm.{_INTRINSICS[op]}.v{self.width}f64"
            return self.emit(f"call {self.real} @{name}({self.real} {a})")
        match op:
            case Op.SQUARE:
                return self.combine("fmul contract", a, a)
            case Op.MASKED_MULTIPLY:
                return self.select("oeq", a, 0.0, 0.0, self.combine("fmul", a, *others))
            case Op.MAX:
                return self.select("ogt", a, others[0], a, others[0])
            case Op.SELECT:
                return self.select("une", a, 0.0, *others)
            case Op.ILOGIT:
                numerator = self.select("ogt", a, 0.0, 1.0, others[0])
                return self.combine("fdiv", numerator, self.combine("fadd", others[0], 1.0))
            case Op.EXP:
                return self.compute_exp(a)
            case Op.LOG:
                return self.compute_log(a)
            case Op.LOG1P:
                return self.compute_log1p(a)
            case Op.SOFTPLUS:
                return self.compute_softplus(a, *others)
        return a


_MAP_LOOP = """
define i64 @{name}(ptr %memory, ptr noalias %stream) nounwind {{
entry:
  %count = load i32, ptr %stream
  %target.word = getelementptr i32, ptr %stream, i64 1
  %target.address = load i32, ptr %target.word
  %first.target = getelementptr double, ptr %memory, i32 %target.address
  %first.cursor = getelementptr i32, ptr %stream, i64 2
  br label %loop
loop:
  %remaining = phi i32 [%count, %entry], [%next.remaining, %loop]
  %cursor = phi ptr [%first.cursor, %entry], [%next.cursor, %loop]
  %target = phi ptr [%first.target, %entry], [%next.target, %loop]
  {body}
  store {real} {result}, ptr %target, align 8
  %next.cursor = getelementptr i32, ptr %cursor, i64 {word_count}
  %next.target = getelementptr double, ptr %target, i64 {width}
  %next.remaining = sub i32 %remaining, 1
  %continue = icmp sgt i32 %next.remaining, 0
  br i1 %continue, label %loop, label %exit
exit:
  ret i64 0
}}"""
_SUM_LOOP = """
define i64 @{name}(ptr %memory, ptr noalias %stream) nounwind {{
entry:
  %sum.count = load i32, ptr %stream
  %first.header = getelementptr i32, ptr %stream, i64 1
  br label %sum
sum:
  %sums = phi i32 [%sum.count, %entry], [%next.sums, %store]
  %header = phi ptr [%first.header, %entry], [%next.cursor, %store]
  %count.word = getelementptr i32, ptr %header, i64 1
  %count = load i32, ptr %count.word
  %first.cursor = getelementptr i32, ptr %header, i64 2
  br label %loop
loop:
  %remaining = phi i32 [%count, %sum], [%next.remaining, %loop]
  %cursor = phi ptr [%first.cursor, %sum], [%next.cursor, %loop]
  %total = phi {real} [zeroinitializer, %sum], [%next.total, %loop]
  {body}
  %next.total = fadd {real} %total, {result}
  %next.cursor = getelementptr i32, ptr %cursor, i64 {word_count}
  %next.remaining = sub i32 %remaining, {width}
  %continue = icmp sgt i32 %next.remaining, 0
  br i1 %continue, label %loop, label %store
store:
  %last.count = zext i32 %remaining to i64
  %last.lane = insertelement <4 x i64> poison, i64 %last.count, i32 0
  %last.lanes = shufflevector <4 x i64> %last.lane, <4 x i64> poison, <4 x i32> zeroinitializer
  %is.row = icmp sgt <4 x i64> %last.lanes, <i64 0, i64 1, i64 2, i64 3>
  %lanes = select <4 x i1> %is.row, {real} %next.total, {real} %total
  %target.address = load i32, ptr %header
  %target = getelementptr double, ptr %memory, i32 %target.address
  %previous = load double, ptr %target
  %result = call reassoc double @llvm.vector.reduce.fadd.v4f64(double %previous, {real} %lanes)
  store double %result, ptr %target
  %next.sums = sub i32 %sums, 1
  %has.sums = icmp sgt i32 %next.sums, 0
  br i1 %has.sums, label %sum, label %exit
exit:
  ret i64 0
}}"""


def _write_loop(name: str, signature: Signature) -> str:
    writer = _LoopWriter(1 if signature[0] == SCALAR_MAP else VECTOR_WIDTH)
    result = writer.write_tree(iter(signature[1:]))
    template = _SUM_LOOP if signature[0] == VECTOR_SUM else _MAP_LOOP
    return template.format(name=name, body="\n  ".join(writer.lines), result=result, **vars(writer))


@cache
def _get_backend() -> tuple[llvm.TargetMachine, llvm.ExecutionEngine]:
    """Return the process's code generator, and the linker that owns all code. Each takes 5 MB."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    host = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(*host, opt=1, jit=True)
    return machine, llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def compile_loops(signatures: Sequence[Signature]) -> list[int]:
    """Return the address of each loop's machine code. A process compiles a signature once."""
    with _lock:
        new = dict.fromkeys(each for each in signatures if each not in _addresses)
        if names := {each: f"loop{next(_serial_numbers)}" for each in new}:
            machine, engine = _get_backend()
            text = "".join(_write_loop(name, each) for each, name in names.items())
            with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
                module.triple, module.data_layout = machine.triple, str(machine.target_data)
                engine.add_object_file(llvm.ObjectFileRef.from_data(machine.emit_object(module)))
            engine.finalize_object()
            _addresses.update({each: engine.get_function_address(n) for each, n in names.items()})
        return [_addresses[signature] for signature in signatures]
