"""ext4 on a loop device. The image holds only what has reached the device, as after a power cut."""

import ctypes
import errno
import os
import subprocess
import time
from pathlib import Path

import libc

PAGE_BYTES = 4096
SYNC_FILE_RANGE_WRITE = 2
SYNC_FILE_RANGE_WAIT_AFTER = 4
COPY_PATIENCE_SECONDS = 60


def make_image(image, megabytes):
    with open(image, "wb") as file:
        file.truncate(megabytes << 20)
    # Lazy initialization would write to the device in the background.
    eager = "lazy_itable_init=0,lazy_journal_init=0"
    subprocess.run(
        ["mkfs.ext4", "-q", "-b", str(PAGE_BYTES), "-N", "4096", "-J", "size=4", "-E", eager, image],
        check=True,
    )


def copy_image(source, target):
    """Copies all but the holes, which are most of an image."""
    with open(source, "rb") as reader, open(target, "wb") as writer:
        writer.truncate(os.fstat(reader.fileno()).st_size)
        for start, end in data_ranges(reader.fileno()):
            os.lseek(writer.fileno(), start, os.SEEK_SET)
            while start < end:
                start += os.sendfile(writer.fileno(), reader.fileno(), start, end - start)


def data_ranges(descriptor):
    end = 0
    while True:
        try:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = os.lseek(descriptor, start, os.SEEK_HOLE)
        yield start, end


class Disk:
    """A mounted image, with relume's home on it. Closing it deletes the image."""

    def __init__(self, image):
        self.image = image
        self.root = image.with_suffix(".mount")
        self.home = self.root / "home"
        self.root.mkdir()
        # By default ext4 commits every five seconds, which would hide a missing sync.
        subprocess.run(["mount", "-n", "-t", "ext4", "-o", "loop,commit=600", image, self.root], check=True)
        number = self.root.stat().st_dev
        self.device = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}")
        if (self.device / "queue/iostats").read_text().strip() != "1":
            raise RuntimeError(f"{self.device} counts no writes, so a copy of it cannot be trusted")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        libc.call("umount", bytes(self.root))
        self.root.rmdir()
        self.image.unlink()

    def sync(self):
        descriptor = os.open(self.root, os.O_RDONLY)
        libc.call("syncfs", descriptor)
        os.close(descriptor)

    def copy_at_one_instant(self, target, observe):
        """Copies the image, and returns what `observe` returned while the device had exactly that content."""
        deadline = time.monotonic() + COPY_PATIENCE_SECONDS
        while time.monotonic() < deadline:
            before = self.completed_writes()
            if before is None:
                os.sched_yield()
                continue
            copy_image(self.image, target)
            observed = observe()
            if self.completed_writes() == before:
                return observed
        raise RuntimeError("the device is never idle for long enough to be copied")

    def completed_writes(self):
        """The device's counts of writes and of sectors written, or None while a request is in flight."""
        fields = (self.device / "stat").read_text().split()
        writes, sectors, in_flight = fields[4], fields[6], fields[8]
        return (writes, sectors) if in_flight == "0" else None

    def commit_metadata(self):
        """Makes ext4 commit its own journal, as any program's fsync does. Unsynced file data stays behind."""
        with open(self.root / "unrelated", "ab", buffering=0) as file:
            file.write(b"x")
            os.fsync(file.fileno())

    def write_back_some_pages(self, rng):
        """Sends about half of each file's dirty pages to the device, as memory pressure may."""
        stripe_bytes = PAGE_BYTES * rng.choice([2, 8, 32, 128])
        for folder, _, names in os.walk(self.home):
            for name in names:
                try:
                    descriptor = os.open(os.path.join(folder, name), os.O_RDONLY)
                except FileNotFoundError:
                    continue
                for offset in range(0, os.fstat(descriptor).st_size, stripe_bytes):
                    if rng.random() < 0.5:
                        sync_file_range(descriptor, offset, stripe_bytes, SYNC_FILE_RANGE_WRITE)
                sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WAIT_AFTER)
                os.close(descriptor)


def sync_file_range(descriptor, offset, length, flags):
    libc.call("sync_file_range", descriptor, ctypes.c_int64(offset), ctypes.c_int64(length), flags)
