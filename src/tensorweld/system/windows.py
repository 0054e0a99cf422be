"""The calls of Windows that Python's own modules do not make."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from ctypes import byref, c_size_t, c_uint32, c_void_p, c_wchar_p
from functools import cache
from pathlib import Path
from typing import BinaryIO

assert sys.platform == "win32"

import _winapi  # noqa: E402
import msvcrt  # noqa: E402

_kernel, _security = (ctypes.WinDLL(name, use_last_error=True) for name in ("kernel32", "advapi32"))
_THIS_PROCESS, _THIS_THREAD = c_void_p(-1), c_void_p(-2)
_SHARE_ALL, _READ_AND_EXECUTE = 7, 0x1200A9
_STACK_BYTES, _STACK_IS_A_RESERVATION = 8 << 20, 0x10000
_FILE_OBJECT, _OWNER_AND_ACCESS, _TOKEN_QUERY, _TOKEN_USER = 1, 1 | 4, 8, 1
# As security descriptors spell them: the system, the administrators, and two ways to say "the owner".
_TRUSTED = {"SY", "BA", "OW", "CO"}


def _checked(succeeded: int) -> None:
    if not succeeded:
        raise ctypes.WinError(ctypes.get_last_error())


def start_thread(address: int, argument: int) -> bool:
    _kernel.CreateThread.restype = c_void_p
    start = c_size_t(_STACK_BYTES), c_void_p(address), c_void_p(argument), _STACK_IS_A_RESERVATION
    return bool((thread := _kernel.CreateThread(None, *start, None)) and _kernel.CloseHandle(c_void_p(thread)))


def usable_cores() -> list[int]:
    """A mask covers one group of 64 processors. Threads may use the other groups too, unless it was narrowed."""
    own, every = c_size_t(), c_size_t()
    _kernel.GetProcessAffinityMask(_THIS_PROCESS, byref(own), byref(every))
    narrowed = [core for core in range(64) if own.value >> core & 1 and own.value != every.value]
    return narrowed or list(range(os.cpu_count() or 1))


def pin_this_thread(core: int) -> None:
    _kernel.SetThreadAffinityMask(_THIS_THREAD, c_size_t(1 << core % 64))


def open_shared(path: Path) -> BinaryIO:
    """For reading. Unlike with `open`, others may still delete or rename the file."""
    handle = _winapi.CreateFile(str(path), _winapi.GENERIC_READ, _SHARE_ALL, 0, _winapi.OPEN_EXISTING, 0, 0)
    return open(msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT), "rb")


def _taken_text(text: c_wchar_p) -> str:
    try:
        return text.value or ""
    finally:
        _kernel.LocalFree(text)


def _identifier(spelling: str) -> str:
    """A descriptor abbreviates some accounts, such as the built-in administrator."""
    binary, text = c_void_p(), c_wchar_p()
    _checked(_security.ConvertStringSidToSidW(spelling, byref(binary)))
    _security.ConvertSidToStringSidW(binary, byref(text))
    _kernel.LocalFree(binary)
    return _taken_text(text)


@cache
def user() -> str:
    """The security identifier of this process's account."""
    token, record, text = c_void_p(), (c_void_p * 32)(), c_wchar_p()
    _checked(_security.OpenProcessToken(_THIS_PROCESS, _TOKEN_QUERY, byref(token)))
    try:
        _checked(_security.GetTokenInformation(token, _TOKEN_USER, record, ctypes.sizeof(record), byref(c_uint32())))
    finally:
        _kernel.CloseHandle(token)
    _checked(_security.ConvertSidToStringSidW(c_void_p(record[0]), byref(text)))
    return _taken_text(text)


def _only_reads(rights: str) -> bool:
    """They are a number, or pairs of letters."""
    if rights.startswith("0x"):
        return not int(rights, 16) & ~_READ_AND_EXECUTE
    return re.fullmatch("(FR|FX|GR|GX|RC)+", rights) is not None


def is_private(path: Path, *, others_may_read: bool = False) -> bool:
    """Whether only this account, the system and its administrators own it or are allowed anything."""
    descriptor, text = c_void_p(), c_wchar_p()
    wanted = _FILE_OBJECT, _OWNER_AND_ACCESS, None, None, None, None
    if error := _security.GetNamedSecurityInfoW(str(path), *wanted, byref(descriptor)):
        raise ctypes.WinError(error)
    _security.ConvertSecurityDescriptorToStringSecurityDescriptorW(descriptor, 1, _OWNER_AND_ACCESS, byref(text), None)
    _kernel.LocalFree(descriptor)
    # A disk without access control, such as FAT, has no list of entries, and lets everybody in.
    if not (parts := re.fullmatch(r"O:(.+?)D:[PARI]*(\(.*\))", _taken_text(text))):
        return False
    entries = [each.split(";") for each in parts[2][1:-1].split(")(")]
    grants = (each for each in entries if each[0] != "D" and not (others_may_read and _only_reads(each[2])))
    allowed = {parts[1], *(each[5] for each in grants)}
    return all(_identifier(each) == user() for each in allowed - _TRUSTED)
