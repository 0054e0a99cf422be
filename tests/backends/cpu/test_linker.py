"""Objects that call each other."""

import ctypes

from tensorweld.backends.cpu.link.linker import Export, ObjectCode
from tensorweld.backends.cpu.target import host_target
from tensorweld.backends.llvm.builder import I64
from tensorweld.backends.llvm.compiling import compile_object


def one_more_than(name, *callees):
    module = host_target().new_module()
    fn = module.define(name, I64, [], exported=True)
    fn.ret(sum((fn.call(each.name, I64) for each in callees), fn.const(1, I64)))
    imports = tuple((each.name, each) for each in callees)
    return Export(ObjectCode(compile_object(str(module), host_target()), (name,), imports), name)


def test_a_callee_that_another_callee_calls_too():
    inner = one_more_than("inner")
    outer = one_more_than("outer", inner, one_more_than("middle", inner))
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(outer.address)() == 4
