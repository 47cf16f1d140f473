"""Holds a process just before each call that syncs or orders files. See seccomp_unotify(2)."""

import contextlib
import ctypes
import fcntl
import os
import platform
import struct
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import libc

# How a call names its file: by a descriptor, by a path, or by a folder's descriptor and a path.
DESCRIPTOR, PATH, PATH_AT = range(3)

# Each row has a call's name, its numbers on x86-64 and on AArch64, and how it names its file.
CALLS = [
    ("fsync", 74, 82, DESCRIPTOR),
    ("fdatasync", 75, 83, DESCRIPTOR),
    ("sync_file_range", 277, 84, DESCRIPTOR),
    ("syncfs", 306, 267, DESCRIPTOR),
    ("ftruncate", 77, 46, DESCRIPTOR),
    ("fallocate", 285, 47, DESCRIPTOR),
    ("truncate", 76, 45, PATH),
    ("rename", 82, None, PATH),
    ("renameat", 264, 38, PATH_AT),
    ("renameat2", 316, 276, PATH_AT),
    ("link", 86, None, PATH),
    ("linkat", 265, 37, PATH_AT),
    ("unlink", 87, None, PATH),
    ("unlinkat", 263, 35, PATH_AT),
    ("rmdir", 84, None, PATH),
]
COLUMN, SYS_SECCOMP = {"x86_64": (1, 317), "aarch64": (2, 277)}[platform.machine()]
HELD = {row[COLUMN]: (row[0], row[3]) for row in CALLS if row[COLUMN] is not None}

BPF_LOAD_WORD, BPF_JUMP_IF_EQUAL, BPF_RETURN = 0x20, 0x15, 0x06
SECCOMP_RET_ALLOW = 0x7FFF0000
SECCOMP_RET_USER_NOTIF = 0x7FC00000
SECCOMP_SET_MODE_FILTER = 1
SECCOMP_FILTER_FLAG_NEW_LISTENER = 8
SECCOMP_IOCTL_NOTIF_RECV = 0xC0502100
SECCOMP_IOCTL_NOTIF_SEND = 0xC0182101
SECCOMP_USER_NOTIF_FLAG_CONTINUE = 1
NOTIFICATION = struct.Struct("QIIiIQ6Q")
RESPONSE = struct.Struct("QqiI")
AT_FDCWD = -100
PATH_MAX = 4096


class Call(NamedTuple):
    id: int
    name: str
    path: str
    arguments: list


def spawn_held(spawn):
    """Returns the process that `spawn` starts, and the descriptor on which its calls arrive."""

    def in_filtered_thread():
        listener = install_filter()
        return spawn(), listener

    # A filter binds one thread and its children for good, so it gets a thread that is used for nothing else.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(in_filtered_thread).result()


def install_filter():
    instructions = [(BPF_LOAD_WORD, 0, 0, 0)]
    for number in HELD:
        instructions += [(BPF_JUMP_IF_EQUAL, 0, 1, number), (BPF_RETURN, 0, 0, SECCOMP_RET_USER_NOTIF)]
    instructions.append((BPF_RETURN, 0, 0, SECCOMP_RET_ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *fields) for fields in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    return libc.call(
        "syscall", SYS_SECCOMP, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, program
    )


def receive(listener):
    """The next call, which waits until it is resumed. It is None if a signal took the caller away."""
    buffer = bytearray(NOTIFICATION.size)
    try:
        fcntl.ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, buffer)
    except FileNotFoundError:
        return None
    call_id, thread, _, number, _, _, *arguments = NOTIFICATION.unpack(buffer)
    name, naming = HELD[number]
    try:
        path = path_of(thread, naming, arguments)
    except OSError:
        # The caller has ended, or the call is about to fail on a bad argument.
        path = ""
    return Call(call_id, name, path, arguments)


def resume(listener, call):
    response = RESPONSE.pack(call.id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE)
    with contextlib.suppress(FileNotFoundError):
        fcntl.ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, response)


def path_of(thread, naming, arguments):
    if naming == DESCRIPTOR:
        return path_of_descriptor(thread, arguments[0])
    folder, address = (AT_FDCWD, arguments[0]) if naming == PATH else arguments[:2]
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        name = os.fsdecode(os.pread(memory.fileno(), PATH_MAX, address).partition(b"\0")[0])
    return os.path.normpath(os.path.join(path_of_descriptor(thread, folder), name))


def path_of_descriptor(thread, argument):
    descriptor = ctypes.c_int(argument).value
    return os.readlink(f"/proc/{thread}/cwd" if descriptor == AT_FDCWD else f"/proc/{thread}/fd/{descriptor}")
